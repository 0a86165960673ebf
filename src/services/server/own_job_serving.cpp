#include "services/server/own_job_serving.h"

#include "device/formats/privacy_stamp.h"
#include "services/server/core/columns.h"
#include "services/server/core/scoring_backlog.h"
#include "services/server/core/served_statistics.h"

namespace redpoll {
namespace {

// The waiting devices of a quiet server ask again several times within this.
constexpr Duration kTimeToHear = std::chrono::seconds(2);

Result<std::vector<SingleUpdate>> no_single_updates() {
  return invalid(
      "a server keeps only the sum of a round's updates, so round.updates is for simulations; use ",
      "round.mean");
}

Result<Model> last_model(ServedJob& job) {
  const std::shared_ptr<const JobAssets> assets = RP_TRY(job.assets());
  const WeightsFile weights = RP_TRY(job.weights_file(job.state().version));
  Model model = RP_TRY(model_with_weights(*assets, *weights.bytes));
  stamp_privacy(model, job.spend().stamp());
  give_columns(model, RP_TRY(kept_columns(job.store())));
  return model;
}

bool has_work_left(ServedJob& job) {
  const JobState state = job.state();
  return !is_over(state.phase) || state.evaluations[TaskState::kOpen] > 0 || !pending_scores(job).empty();
}

// A large final version goes in ranges of 1 MiB, each of which takes a slow device some seconds.
bool is_being_fetched(ServedJob& job, Time now) {
  constexpr Duration kTimeForARange = std::chrono::seconds(8);
  const std::optional<Time> latest = job.activity().last_late_range();
  return latest && std::chrono::abs(now - *latest) < kTimeForARange;
}

struct EndWatch {
  std::string job_id;
  const JobLoop* lane = nullptr;
  std::function<void(JobEnding)> on_end;  // empty once it was called
  std::optional<Time> idle_since;

  void operator()(JobLoop& loop, Jobs& jobs, Time now) {
    if (!on_end || &loop != lane) return;
    ServedJob* job = jobs.find(job_id);
    if (job == nullptr)
      return std::exchange(on_end, nullptr)({"deleted", invalid("the job was deleted, with its model")});
    if (has_work_left(*job) || is_being_fetched(*job, now)) return idle_since.reset();
    if (!idle_since) idle_since = now;
    if (std::chrono::abs(now - *idle_since) < kTimeToHear) return;
    JobEnding ending{std::string(name_of(job->state().phase)), last_model(*job), served_statistics(*job)};
    if (!jobs.is_doomed()) std::exchange(on_end, nullptr)(std::move(ending));
  }
};

}  // namespace

Result<JobLoop::Observer> adopt_own_job(const Lanes& lanes, const OwnJob& own) {
  const Lanes::Listed listed = lanes.find(own.job.name);
  if (!listed) return invalid("the job ", quote(own.job.name), " has just been deleted");
  RP_TRY(Lanes::visit(*listed, [&](ServedJob& job, Jobs&, Time) {
    if (own.strategy != nullptr && own.strategy->aggregate)
      job.strategy().hook = aggregation_by(*own.strategy, no_single_updates);
    job.custom_metrics() = own.metrics;
    return Status();
  }));
  return JobLoop::Observer(
      EndWatch{.job_id = listed->record.id, .lane = listed->lane.get(), .on_end = own.on_end});
}

}  // namespace redpoll
