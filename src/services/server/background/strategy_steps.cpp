// Running a strategy's `aggregate` on each sealed round; see core/job_parts/strategy_step.h.
#include "services/server/background/observers.h"

namespace redpoll {
namespace {

// Before the hook is called again for a round, as when its result could not be stored.
constexpr Duration kRetryAfter = std::chrono::seconds(1);

Status run_on_copy(const ServerHook& hook, const UpdateLayout& layout, RoundCopy& copy) {
  ServerRound round{.layout = layout,
                    .totals = copy.totals,
                    .counts = copy.counts,
                    .scale = copy.scale,
                    .weights = std::move(copy.weights),
                    .kept = std::move(copy.kept)};
  RP_TRY(hook(round));
  copy = {.weights = std::move(round.weights), .kept = std::move(round.kept)};
  return {};
}

Status run_guarded(const ServerHook& hook, const UpdateLayout& layout, RoundCopy& copy) {
  try {
    return run_on_copy(hook, layout, copy);
  } catch (const std::bad_alloc&) {
    return out_of_memory();
  }
}

Status take_result(ServedJob& job, int64_t version, const Status& outcome, RoundCopy& result, Time now) {
  const Transaction transaction = job.lock();
  // Another replica may have closed the round meanwhile, or the job have ended.
  if (job.state().version != version || !job.is_ready_for_strategy()) return {};
  return job.close_sealed_round(transaction, now, [&](ServerRound& round) -> Status {
    RP_TRY(outcome);
    round.weights = std::move(result.weights);
    round.kept = std::move(result.kept);
    return {};
  });
}

// One job's calls of its hook, one at a time. Only the loop's thread changes it.
class StrategySteps : public std::enable_shared_from_this<StrategySteps> {
 public:
  explicit StrategySteps(const JobRecord& record) : job_id_(record.id) {}

  void follow(JobLoop& loop, const Jobs& jobs, ServedJob& job, Time now) {
    if (is_running_ || jobs.storage_trouble() || !job.is_ready_for_strategy()) return;
    if (job.state().version == tried_version_ && std::chrono::abs(now - tried_at_) < kRetryAfter) return;
    job.store().fail_unless(start(loop, job, now));
  }

 private:
  // Observers see only what is stored, so the seal is by now.
  Status start(JobLoop& loop, ServedJob& job, Time now) {
    const Result<std::shared_ptr<const JobAssets>> assets = job.assets();
    const Transaction transaction = job.lock();
    if (!assets.ok() || !job.is_ready_for_strategy()) return {};
    tried_version_ = job.state().version;
    tried_at_ = now;
    std::optional<RoundCopy> copy = RP_TRY(job.copy_sealed_round(transaction, now));
    // A round that is left out takes no step.
    if (!copy) return job.close_sealed_round(transaction, now, [](ServerRound&) { return Status(); });
    loop.in_background(WorkQueue::kStrategy,
                       [&loop, self = shared_from_this(), version = tried_version_, assets = *assets,
                        hook = job.strategy().hook, round = std::make_shared<RoundCopy>(std::move(*copy))] {
                         const Status outcome = run_guarded(hook, assets->package.layout, *round);
                         const auto take = [=](ServedJob& owner, Time then) {
                           self->tried_at_ = then;
                           owner.store().fail_unless(take_result(owner, version, outcome, *round, then));
                         };
                         loop.post_for_job(self->job_id_, take, [self] { self->is_running_ = false; });
                       });
    is_running_ = true;
    return {};
  }

  const std::string job_id_;
  bool is_running_ = false;
  int64_t tried_version_ = -1;
  Time tried_at_{};
};

}  // namespace

JobLoop::Observer strategy_steps() { return follow_each_job<StrategySteps>(); }

}  // namespace redpoll
