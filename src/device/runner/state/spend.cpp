#include "device/runner/state/spend.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace redpoll::sdk {
namespace {

constexpr std::array<const char*, 2> kSpendCopies{"spend", "spend-copy"};

static_assert(sizeof(Spend::Head) == 24 && sizeof(JobSpend) == 144, "stored records have these sizes");

bool is_count(int64_t number) { return number >= 0 && number < int64_t{1} << 62; }

// Written so that NaN fails.
bool is_sound(const JobSpend& job) {
  return job.cost >= 0 && job.most >= 0 && job.cost_before >= 0 && job.used >= (job.task != 0 ? 1 : 0) &&
         job.used <= job.sent && job.sent <= int64_t{1} << 48;
}

std::optional<Spend> spend_in(ByteView bytes) {
  if (bytes.size() % sizeof(JobSpend) != sizeof(Spend::Head)) return std::nullopt;
  Spend spend{.jobs = std::vector<JobSpend>(bytes.size() / sizeof(JobSpend))};
  std::memcpy(&spend.head, bytes.data(), sizeof(spend.head));
  std::ranges::copy(bytes.subspan(sizeof(spend.head)), std::as_writable_bytes(std::span(spend.jobs)).begin());
  const bool is_whole = is_count(spend.head.writes) && is_count(spend.head.sent) && spend.head.cost >= 0 &&
                        spend.jobs.size() <= kMaxCountedJobs &&
                        std::ranges::all_of(spend.jobs, [](const JobSpend& job) { return is_sound(job); });
  return is_whole ? std::optional(std::move(spend)) : std::nullopt;
}

}  // namespace

double Spend::cost() const {
  double total = head.cost;
  for (const JobSpend& job : jobs) total += job.cost;
  return total;
}

JobSpend& Spend::turn_to(std::string_view noise) {
  JobSpend wanted;
  noise.copy(wanted.noise.data(), wanted.noise.size());
  if (const auto found = std::ranges::find(jobs, wanted.noise, &JobSpend::noise); found != jobs.end()) {
    wanted = *found;
    jobs.erase(found);
  } else if (jobs.size() >= kMaxCountedJobs) {
    // That job may come back, and its turns would then add to those that are forgotten here.
    head.cost += std::max(jobs.front().cost, jobs.front().most);
    jobs.erase(jobs.begin());
  }
  return jobs.emplace_back(wanted);
}

Result<Spend> read_spend(Records& records, bool& is_damaged) {
  std::optional<Spend> latest;
  bool is_there = false;
  is_damaged = false;
  for (const char* key : kSpendCopies) {
    // `read` would drop a damaged copy, and a kill could then leave no trace of either.
    const bool is_torn = RP_TRY(records.is_damaged(key));
    const std::optional<Record> record = is_torn ? std::nullopt : RP_TRY(records.read(key));
    std::optional<Spend> copy = record ? spend_in(record->content) : std::nullopt;
    is_there = is_torn || record;
    is_damaged = is_damaged || (is_there && !copy);
    if (copy && (!latest || copy->head.writes > latest->head.writes)) latest = std::move(copy);
  }
  if (latest) return std::move(*latest);
  // No update leaves before there is a second copy.
  return Spend{.head = {.cost = is_there ? INFINITY : 0}};
}

Status write_spend(Records& records, Spend& spend) {
  ++spend.head.writes;
  Bytes bytes;
  append_bytes(bytes, std::as_bytes(std::span(&spend.head, 1)));
  append_bytes(bytes, std::as_bytes(std::span(spend.jobs)));
  for (const char* key : kSpendCopies) RP_TRY(records.write(key, Tree::Table(), bytes));
  return {};
}

}  // namespace redpoll::sdk
