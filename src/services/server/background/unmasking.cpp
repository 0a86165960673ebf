// Closing masked rounds, and finding out when an unmasker is back.
#include "services/server/background/observers.h"

namespace redpoll {
namespace {

constexpr Duration kRetryEvery = std::chrono::milliseconds(250);
constexpr Duration kProbeEvery = std::chrono::seconds(10);

// A job has at most one request to its unmasker under way.
struct UnmaskerRequest {
  bool is_pending = false;
  Time answered_at{};
};

using Masks = Result<std::vector<int64_t>>;

// `asked_at` is the job's state when the request was made.
Status take_answer(ServedJob& job, const JobState& asked_at, const Masks& masks, Time now) {
  if (!masks.ok()) {
    job.outages().unmasker_failed(masks.error());
    return {};
  }
  const bool was_away = job.outages().unmasker_answered();
  if (!was_away && !asked_at.is_sealed) return {};
  const Transaction transaction = job.lock();
  if (job.is_stopped_by_damage()) return {};
  if (was_away) {
    RP_TRY(job.handle(transaction, Control::kStart, now));
    job.outages().reset_deadlines(transaction, now);
  }
  // Another replica may have closed the round meanwhile.
  const bool closes = asked_at.is_sealed && job.state().is_sealed && job.state().version == asked_at.version;
  return closes ? job.tick(transaction, now, &*masks) : Status();
}

// Asks for a sealed round's masks, and otherwise only whether the unmasker is there.
// A sealed set of tasks is stored before this runs, so after any crash the unmasker is asked the same again.
void ask_unmasker(JobLoop& loop, Jobs& jobs, ServedJob& job, const std::shared_ptr<UnmaskerRequest>& latest) {
  const Result<std::shared_ptr<const JobAssets>> assets = job.assets();
  if (!assets.ok()) return;
  // Another replica may have closed the round, and then the seeds are the next one's.
  if (job.state().is_sealed) job.lock();
  const JobState state = job.state();
  unmasker::SeedRequest request{job.upload_terms(**assets).masking};
  if (state.is_sealed) request.seeds = job.store().sealed_seeds();
  if (jobs.is_doomed()) return;
  latest->is_pending = true;
  loop.in_background(WorkQueue::kUnmasker, [&loop, latest, state, request = std::move(request),
                                            link = jobs.unmasker(), url = job.job().masking.unmasker] {
    const auto masks = std::make_shared<Masks>(std::vector<int64_t>());
    if (state.is_sealed) {
      *masks = link->release(url, request);
    } else if (const Status status = link->probe(url, request.terms); !status.ok()) {
      *masks = status.error();
    }
    const auto take = [=](ServedJob& asker, Time now) {
      asker.store().fail_unless(take_answer(asker, state, *masks, now));
      latest->answered_at = now;
    };
    loop.post_for_job(request.terms.job_id, take, [latest] { latest->is_pending = false; });
  });
}

}  // namespace

JobLoop::Observer unmasking() {
  return [requests = std::map<std::string, std::shared_ptr<UnmaskerRequest>>()](JobLoop& loop, Jobs& jobs,
                                                                                Time now) mutable {
    for (const std::unique_ptr<ServedJob>& job : jobs.all()) {
      if (!job->job().masking.is_on || job->is_stopped_by_damage() || is_over(job->state().phase)) continue;
      std::shared_ptr<UnmaskerRequest>& latest = requests[job->record().id];
      if (!latest) latest = std::make_shared<UnmaskerRequest>();
      const Duration rest = job->outages().unmasker_trouble() || jobs.storage_trouble() ? kRetryEvery
                            : job->state().is_sealed                                    ? Duration(0)
                                                                                        : kProbeEvery;
      if (!latest->is_pending && std::chrono::abs(now - latest->answered_at) >= rest)
        ask_unmasker(loop, jobs, *job, latest);
    }
  };
}

}  // namespace redpoll
