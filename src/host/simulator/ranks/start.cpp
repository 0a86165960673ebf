#include "host/simulator/ranks/start.h"

#include <sched.h>
#include <unistd.h>

#include <algorithm>

namespace redpoll {

Result<int> threads_for_rank(Ranks& ranks) {
  std::string host(256, '\0');
  gethostname(host.data(), host.size());
  // Ranks with the same host and affinity mask share their processors.
  Parcel processors;
  processors.put(host);
#ifdef __linux__
  cpu_set_t allowed{};
  sched_getaffinity(0, sizeof allowed, &allowed);
  processors.put(std::string(as_text(std::as_bytes(std::span(&allowed, 1)))));
#endif
  const std::vector<Parcel> all = RP_TRY(ranks.exchange(processors));
  return std::max(
      1, available_threads() / static_cast<int>(std::ranges::count(all, processors.bytes(), &Parcel::bytes)));
}

Result<Bytes> from_first_rank(Ranks& ranks, ByteView bytes) {
  return RP_TRY(ranks.exchange(ranks.is_first() ? Parcel(Bytes(bytes.begin(), bytes.end())) : Parcel()))[0]
      .bytes();
}

Status check_same_run(Ranks& ranks, const RunIdentity& identity) {
  const std::string job = to_json(tree_of(identity.job));
  const Bytes first = RP_TRY(from_first_rank(ranks, bytes_of(job)));
  const Job first_job = RP_TRY(job_from_tree(RP_TRY(parse_json(as_text(first), first.size())), {}));
  if (const auto differences = job_differences(first_job, identity.job, true); !differences.empty())
    return invalid("its job is not the first rank's: ", join(differences, "; "));
  for (const auto& [what, mine] :
       {std::pair{"model", identity.model_sha256}, {"data", text(identity.data_checksum)}}) {
    if (as_text(RP_TRY(from_first_rank(ranks, bytes_of(mine)))) != mine)
      return invalid("its ", what, " is not the first rank's");
  }
  const Bytes instructions = RP_TRY(from_first_rank(ranks, bytes_of(identity.instruction_set)));
  if (as_text(instructions) == identity.instruction_set) return {};
  return invalid("it computes with ", identity.instruction_set, " and the first rank with ",
                 as_text(instructions), ", which rounds differently; set REDPOLL_ISA to one that all have");
}

}  // namespace redpoll
