// Scoring versions on a job's evaluation data, behind the rounds.
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <new>

#include "device/task/scoring.h"
#include "services/common/log.h"
#include "services/server/background/observers.h"
#include "services/server/core/scoring_backlog.h"

namespace redpoll {
namespace {

// Has a mark for each time that scoring began and has not ended. A process that the system kills for its
// memory can leave no other trace.
constexpr std::string_view kUnfinishedNote = "unfinished_evaluations";
constexpr size_t kMaxUnfinished = 3;  // so that a server that was merely restarted still scores
constexpr const char* kMemoryAdvice = "; `redpoll check` tells how much scoring needs";
constexpr Duration kEvaluationRetry = std::chrono::seconds(1);

// Only Linux gives each thread its own priority.
void yield_to_devices() {
#ifdef __linux__
  constexpr int kNiceness = 10;
  setpriority(PRIO_PROCESS, static_cast<id_t>(syscall(SYS_gettid)), kNiceness);
#endif
}

struct VersionScores {
  Score score;
  CustomScores custom;
};

Result<VersionScores> score_weights(const JobAssets& assets, const WeightsFile& weights,
                                    const CustomMetrics& metrics,
                                    const std::function<bool()>& cancelled) try {
  auto model =
      std::make_shared<const Model>(RP_TRY(model_with_weights(assets, *weights.bytes, weights.bytes)));
  Trainer trainer = RP_TRY(Trainer::create(model));
  const Dataset& dataset = *assets.package.evaluation;
  const int64_t step = RP_TRY(plan_scoring(trainer, dataset)).batch_size;
  Score total;
  for (int64_t first = 0; first < dataset.size(); first += step) {
    if (cancelled()) return Error{ErrorKind::kCancelled, "interrupted"};
    total += RP_TRY(score_evaluation_batch(trainer, dataset, first, static_cast<uint64_t>(first / step),
                                           assets.package.definition.job.evaluation.top_k));
  }
  total.count_pairs();
  total.condense();
  return VersionScores{
      std::move(total),
      RP_TRY(score_by_custom_metrics(assets.package.definition.job, metrics, trainer,
                                     {&assets.package.evaluation, 1}, parts_in_turn(trainer, cancelled)))};
} catch (const std::bad_alloc&) {
  return Error{ErrorKind::kIo, text("out of memory", kMemoryAdvice)};
}

// The evaluation of one job, a version at a time. Only the loop's thread changes it.
class Scorer : public std::enable_shared_from_this<Scorer> {
 public:
  explicit Scorer(const JobRecord& record) : job_id_(record.id) {}

  void follow(JobLoop& loop, const Jobs& jobs, ServedJob& job, Time now) {
    is_cancelled_ = job.state().phase == Phase::kCancelled;
    if (is_cancelled_ || job.registration().definition().evaluation_sha256.empty() ||
        job.lacks_custom_metrics())
      return;
    // The scoring thread's own report would come too late to be stored.
    if (loop.is_stopping() && busy_) return job.store().put_note(job.lock(), kUnfinishedNote, "");
    // A job that finishes early makes its latest version due.
    const std::pair progress(job.state().version, job.last_version());
    // Renewing the lease keeps the other replicas from scoring the same version.
    if (busy_) return void(job.store().claim_scoring_lease(now));
    if (idle_at_ == progress) return;
    if (std::exchange(is_new_, false) && evaluation_failure(job)) {
      // A restart is a reason to try again.
      busy_ = true;
      return post(loop, [](ServedJob& same, Time) {
        same.store().put_note(same.lock(), kEvaluationFailureNote, "");
        same.store().put_note(same.lock(), kUnfinishedNote, "");
      });
    }
    const std::vector<int64_t> pending = pending_scores(job);
    if (pending.empty() && !jobs.is_doomed()) idle_at_ = progress;
    if (pending.empty() || !job.store().claim_scoring_lease(now)) return;
    if (!outcome_ || version_ != pending[0]) {
      start(loop, job, pending[0]);
    } else if (now >= stored_at_ + kEvaluationRetry || now < stored_at_) {
      // The transaction that held it has failed.
      busy_ = true;
      post(loop, [this](ServedJob& same, Time then) { store(same, then); });
    }
  }

 private:
  // Any thread may call it. The scorer is busy until `work` has run, or a failed transaction has dropped it.
  void post(JobLoop& loop, std::function<void(ServedJob&, Time)> work) {
    loop.post_for_job(job_id_, std::move(work), [self = shared_from_this()] { self->busy_ = false; });
  }

  void start(JobLoop& loop, ServedJob& job, int64_t version) {
    busy_ = true;
    version_ = version;
    outcome_.reset();
    const std::string unfinished = job.store().note(kUnfinishedNote).value_or("");
    if (unfinished.size() >= kMaxUnfinished) {
      return finish(loop,
                    Error{ErrorKind::kIo, text("the server ended ", kMaxUnfinished,
                                               " times in a row while it scored, probably out of memory, "
                                               "and scores no more until it is restarted",
                                               kMemoryAdvice)});
    }
    const Result<std::shared_ptr<const JobAssets>> assets = job.assets();
    const Result<WeightsFile> weights = job.weights_file(version);
    if (!assets.ok() || !weights.ok()) return finish(loop, assets.ok() ? weights.error() : assets.error());
    const auto score = [self = shared_from_this(), &loop, assets = *assets, file = *weights, unfinished,
                        metrics = job.custom_metrics()] {
      yield_to_devices();
      const auto cancelled = [&] { return loop.is_stopping() || self->is_cancelled_; };
      self->note_unfinished(loop, unfinished + "|");
      const Result<VersionScores> outcome = score_weights(*assets, file, metrics, cancelled);
      self->note_unfinished(loop, "");
      if (outcome.ok() || outcome.error().kind != ErrorKind::kCancelled) return self->finish(loop, outcome);
      self->post(loop, [](ServedJob&, Time) {});
    };
    loop.in_background(WorkQueue::kEvaluation, score);
  }

  void note_unfinished(JobLoop& loop, std::string marks) const {
    loop.post_for_job(job_id_, [marks = std::move(marks)](ServedJob& job, Time) {
      job.store().put_note(job.lock(), kUnfinishedNote, marks);
    });
  }

  void finish(JobLoop& loop, const Result<VersionScores>& outcome) {
    post(loop, [this, outcome](ServedJob& job, Time now) {
      Tree::Table fields{{"job", job.record().name}, {"version", version_}};
      if (outcome.ok()) {
        fields.insert(fields.end(),
                      {{"accuracy", outcome->score.accuracy()}, {"loss", outcome->score.loss()}});
        log_event(LogLevel::kInfo, "version_scored", std::move(fields));
      } else {
        fields.emplace_back("error", outcome.error().message);
        log_event(LogLevel::kError, "evaluation_failed", std::move(fields));
      }
      outcome_ = std::make_unique<Result<VersionScores>>(outcome);
      store(job, now);
    });
  }

  void store(ServedJob& job, Time now) {
    stored_at_ = now;
    if (outcome_->ok())
      return job.store().fail_unless(
          job.put_score(job.lock(), version_, (*outcome_)->score, (*outcome_)->custom, now));
    job.store().put_note(job.lock(), kEvaluationFailureNote,
                         to_json(Tree::Table{{"version", version_}, {"message", outcome_->error().message}}));
  }

  std::string job_id_;
  std::atomic<bool> is_cancelled_ = false;  // which the scoring thread reads
  bool is_new_ = true;
  bool busy_ = false;
  std::pair<int64_t, int64_t> idle_at_{-1, -1};  // the latest and the last version, when nothing was due
  int64_t version_ = 0;                          // in hand, or scored last
  std::unique_ptr<Result<VersionScores>> outcome_;
  Time stored_at_{};
};

}  // namespace

JobLoop::Observer background_evaluation() { return follow_each_job<Scorer>(); }

}  // namespace redpoll
