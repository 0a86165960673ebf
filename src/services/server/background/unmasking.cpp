// Closing masked rounds, and finding out when an unmasker is back.
#include "services/server/background/observers.h"

namespace redpoll {
namespace {

constexpr Duration kRetryEvery = std::chrono::milliseconds(250);
constexpr Duration kProbeEvery = std::chrono::seconds(10);

struct Errand {
  bool is_out = false;
  Time back_at{};
};

// A sealed set of tasks is stored before this runs, so after any crash the unmasker is asked the same again.
void send_out(JobLoop& loop, Jobs& jobs, ServedJob& job, const std::shared_ptr<Errand>& errand) {
  const Result<std::shared_ptr<const JobAssets>> assets = job.assets();
  if (!assets.ok()) return;
  // Another replica may have closed the round, and then the seeds are the next one's.
  if (job.state().is_sealed) jobs.take_turn();
  const JobState state = job.state();
  unmasker::SeedRequest request{job.upload_terms(**assets).masking};
  if (state.is_sealed) request.seeds = job.store().sealed_seeds();
  if (jobs.is_doomed()) return;
  errand->is_out = true;
  loop.in_background(WorkQueue::kUnmasker, [&loop, errand, state, request = std::move(request),
                                            link = jobs.unmasker(), url = job.job().masking.unmasker] {
    const auto masks = std::make_shared<Result<std::vector<int64_t>>>(std::vector<int64_t>());
    if (state.is_sealed) {
      *masks = link->release(url, request);
    } else if (const Status status = link->probe(url, request.terms); !status.ok()) {
      *masks = status.error();
    }
    loop.post({.run =
                   [=, id = request.terms.job_id](Jobs& current, Time now) {
                     ServedJob* asker = current.find(id);
                     if (asker == nullptr) return Answer();
                     asker->heard_from_unmasker(masks->ok() ? Status() : masks->error(), now);
                     if (masks->ok() && state.is_sealed) asker->unmask(state.version, **masks, now);
                     *errand = {false, now};
                     return Answer();
                   },
               .unavailable =
                   [errand] {
                     errand->is_out = false;
                     return http::Response();
                   }});
  });
}

}  // namespace

JobLoop::Observer unmasking() {
  return [errands = std::map<std::string, std::shared_ptr<Errand>>()](JobLoop& loop, Jobs& jobs,
                                                                      Time now) mutable {
    for (const std::unique_ptr<ServedJob>& job : jobs.all()) {
      if (!job->job().masking.is_on || job->is_stopped_by_damage() || is_over(job->state().phase)) continue;
      std::shared_ptr<Errand>& errand = errands[job->record().id];
      if (!errand) errand = std::make_shared<Errand>();
      const Duration rest = job->unmasker_trouble() || jobs.storage_trouble() ? kRetryEvery
                            : job->state().is_sealed                          ? Duration(0)
                                                                              : kProbeEvery;
      if (!errand->is_out && std::chrono::abs(now - errand->back_at) >= rest)
        send_out(loop, jobs, *job, errand);
    }
  };
}

}  // namespace redpoll
