// Job files.
#include "host/job/job.h"

#include "fuzz/target.h"
#include "host/job/toml.h"

namespace redpoll::fuzz {
namespace job_target {

// A server stores a job as JSON, and must find the same job in that.
Status read(ByteView input) {
  const Job job = RP_TRY(job_from_tree(RP_TRY(parse_toml(as_text(input))), {}));
  const std::string stored = to_json(tree_of(job));
  const Job again = job_from_tree(parse_json(stored, stored.size()).value(), {}).value();
  RP_CHECK(job_differences(job, again).empty());
  return {};
}

const Registration kTarget({"job", read});

}  // namespace job_target
}  // namespace redpoll::fuzz
