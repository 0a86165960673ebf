// Closing masked rounds, finding out when an unmasker is back, and telling it when a job has ended.
#include "services/server/background/observers.h"

namespace redpoll {
namespace {

constexpr Duration kRetryEvery = std::chrono::milliseconds(250);
constexpr Duration kProbeEvery = std::chrono::seconds(10);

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

// One job's dealings with its unmasker, a request at a time. Only the loop's thread changes it.
class Unmasking : public std::enable_shared_from_this<Unmasking> {
 public:
  explicit Unmasking(const JobRecord& record) : job_id_(record.id) {}

  void follow(JobLoop& loop, const Jobs& jobs, ServedJob& job, Time now) {
    if (!job.job().masking.is_on || job.is_stopped_by_damage()) return;
    if (is_over(job.state().phase)) return have_noise_forgotten(loop, jobs, job, now);
    const bool is_in_trouble = job.outages().unmasker_trouble() || jobs.storage_trouble();
    const Duration rest = is_in_trouble ? kRetryEvery : job.needs_masks() ? Duration(0) : kProbeEvery;
    if (!is_asking_ && std::chrono::abs(now - answered_at_) >= rest) ask(loop, jobs, job);
  }

 private:
  // Asks for a sealed round's masks, and otherwise only whether the unmasker is there. A sealed set of tasks
  // is stored before this runs, so after any crash the unmasker is asked the same again.
  void ask(JobLoop& loop, const Jobs& jobs, ServedJob& job) {
    const Result<std::shared_ptr<const JobAssets>> assets = job.assets();
    if (!assets.ok()) return;
    // Another replica may have closed the round, and then the seeds are the next one's.
    if (job.needs_masks()) job.lock();
    JobState state = job.state();
    state.is_sealed = job.needs_masks();
    unmasker::SeedRequest request{job.upload_terms(**assets).masking};
    if (state.is_sealed) request.seeds = job.store().sealed_seeds();
    if (jobs.is_doomed()) return;
    if (request.terms.blt.is_on()) to_forget_ = request.terms;
    forget_at_ = {};
    is_asking_ = true;
    loop.in_background(WorkQueue::kUnmasker, [&loop, self = shared_from_this(), state,
                                              request = std::move(request), link = jobs.unmasker(),
                                              url = job.job().masking.unmasker] {
      const auto masks =
          std::make_shared<Masks>(state.is_sealed ? link->release(url, request) : std::vector<int64_t>());
      if (const Status status = state.is_sealed ? Status() : link->probe(url, request.terms); !status.ok())
        *masks = status.error();
      const auto take = [=](ServedJob& asker, Time now) {
        asker.store().fail_unless(take_answer(asker, state, *masks, now));
        self->answered_at_ = now;
      };
      loop.post_for_job(self->job_id_, take, [self] { self->is_asking_ = false; });
    });
  }

  // With a BLT's buffers, some of the noise could be taken out of the final model.
  void have_noise_forgotten(JobLoop& loop, const Jobs& jobs, ServedJob& job, Time now) {
    if (!to_forget_ || is_asking_ || now < forget_at_ || jobs.is_doomed()) return;
    is_asking_ = true;
    forget_at_ = now + kProbeEvery;
    const int64_t rounds = job.closed_rounds() + (job.state().is_sealed ? 1 : 0);
    loop.in_background(WorkQueue::kUnmasker, [&loop, self = shared_from_this(), terms = *to_forget_, rounds,
                                              link = jobs.unmasker(), url = job.job().masking.unmasker] {
      const Status told = link->forget(url, terms, rounds);
      const auto take = [self, may_pass = !told.ok() && told.error().kind == ErrorKind::kIo](
                            ServedJob& /*job*/, Time /*now*/) {
        if (!may_pass) self->to_forget_.reset();
      };
      loop.post_for_job(self->job_id_, take, [self] { self->is_asking_ = false; });
    });
  }

  const std::string job_id_;
  bool is_asking_ = false;
  Time answered_at_{};
  std::optional<MaskingTerms> to_forget_;  // once the job has ended
  Time forget_at_{};                       // at the earliest
};

}  // namespace

JobLoop::Observer unmasking() { return follow_each_job<Unmasking>(); }

}  // namespace redpoll
