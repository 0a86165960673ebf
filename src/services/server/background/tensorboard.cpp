// Each job's history as TensorBoard events. All come from the database, and the file itself says how far it
// has got, so whatever a crash or a full disk cuts off is written again.
#include <algorithm>

#include "host/tensorboard/tags.h"
#include "services/common/log.h"
#include "services/common/state_folder.h"
#include "services/server/background/observers.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

constexpr int64_t kRoundsAtOnce = 1000;  // of a backlog, so that devices do not wait for it
constexpr Duration kWritingRetry = 2s;

// The last version that each of three series has dealt with. A record's first tag tells its series.
struct Written {
  int64_t training = 0;
  int64_t evaluation = -1;
  int64_t devices = -1;
  int64_t events = 0;  // and the number of the job's last event
};

constexpr std::string_view kEventTag = "events/";

std::vector<Scalar> training_scalars(const RoundRecord& round) {
  return scalars_of_training(round.tally.updates, round.mean_staleness(), round.train_loss());
}

std::vector<Scalar> evaluation_scalars(const RoundRecord& round) {
  return scalars_of_evaluation(RoundRecord{.score = round.score, .custom = round.custom}.metrics());
}

std::vector<Scalar> device_scalars(const RoundRecord& round) {
  if (!round.on_devices) return {};
  return scalars_of_devices(plain_metrics_of(*round.on_devices), scoring_devices(*round.on_devices));
}

// A point cannot be changed, so the devices' score of a version is written once it is complete, or no more
// is to be expected. This is the last such version, from `settled` on.
int64_t settle_device_scores(ServedJob& job, int64_t settled, Time now) {
  const Job& settings = job.job();
  const JobState state = job.state();
  if (settings.privacy.is_on) return state.version;  // its score is stored with the version
  const auto due_after = [&](int64_t version) {
    const int64_t every = settings.evaluation.every;
    return version < 0 ? 0 : std::min(job.last_version(), version - version % every + every);
  };
  const bool none_open = state.evaluations[TaskState::kOpen] == 0;
  for (const int64_t start = settled; settled < state.version && settled < start + kRoundsAtOnce;) {
    const int64_t version = due_after(settled);
    const std::optional<RoundRecord> round = job.store().round(version);
    if (!round) return is_over(state.phase) ? state.version : settled;
    if (!round->on_devices || round->on_devices->reports < settings.evaluation.devices) {
      // Tasks for it are given out until the next due version is there; for the last one, without end.
      const std::optional<RoundRecord> next = job.store().round(due_after(version));
      const bool is_last = version == job.last_version();
      const bool is_overdue = next && now > next->closed + settings.federation.deadline;
      const bool is_done =
          is_last ? none_open && is_overdue : is_overdue || (none_open && (next || is_over(state.phase)));
      if (!is_done) break;
    }
    settled = version;
  }
  return settled;
}

// Keeps one job's event file up to date. Only the loop's thread changes it.
class EventWriter : public std::enable_shared_from_this<EventWriter> {
 public:
  EventWriter(const JobRecord& record, const std::string& folder)
      : path_(
            text(tensorboard_run(folder, record), "/events.out.tfevents.", record.created / 1s, ".redpoll")),
        job_id_(record.id),
        created_(record.created) {}

  void follow(JobLoop& loop, const Jobs& /*jobs*/, ServedJob& job, Time now) {
    if (!written_) {
      if (!recovering_ && std::chrono::abs(now - failed_at_) >= kWritingRetry) recover(loop);
      return;
    }
    const JobState state = job.state();
    std::string records;
    const auto advance = [&](int64_t& last, int64_t target,
                             std::vector<Scalar> (*scalars_of)(const RoundRecord&)) {
      if (target <= last) return;
      for (const RoundRecord& round : job.store().rounds(last + 1, std::min(target - last, kRoundsAtOnce))) {
        const std::vector<Scalar> scalars = scalars_of(round);
        const bool is_untrained = scalars_of == training_scalars && job.steering().source_of(round.version);
        if (!scalars.empty() && !is_untrained) records += encode_event(round.closed, round.version, scalars);
        last = round.version;
      }
    };
    advance(written_->training, state.version, training_scalars);
    advance(written_->evaluation, job.store().last_scored_version().value_or(-1), evaluation_scalars);
    if (job.job().evaluation.devices > 0 && written_->devices < state.version) {
      const bool has_news = std::exchange(evaluations_, state.evaluations) != state.evaluations;
      if (has_news || std::chrono::abs(now - settled_at_) >= 1s) {
        settled_at_ = now;
        advance(written_->devices, settle_device_scores(job, written_->devices, now), device_scalars);
      }
    }
    records += new_events(job, now);
    if (records.empty()) return;
    // A few bytes, with no wait for the disk.
    const Status status = append_events(path_, records);
    if (!status.ok()) return fail(status.error(), now);
    has_warned_ = false;
  }

 private:
  std::string new_events(ServedJob& job, Time now) {
    if (std::chrono::abs(now - listed_at_) < 1s) return "";
    listed_at_ = now;
    std::string records;
    for (const JobEvent& event : job.events().list(written_->events + 1)) {
      records += encode_text(event.time, event.version, text(kEventTag, event.number), event.summary);
      written_->events = event.number;
    }
    return records;
  }

  void recover(JobLoop& loop) {
    recovering_ = true;
    loop.in_background(WorkQueue::kAdmin, [self = shared_from_this(), &loop] {
      Written found;
      const Status status =
          recover_event_file(self->path_, self->created_, [&](int64_t step, std::string_view tag) {
            if (tag == kTrainingTag) found.training = step;
            if (tag == kEvaluationTag) found.evaluation = step;
            if (tag == kDevicesTag) found.devices = step;
            if (tag.starts_with(kEventTag))
              found.events = http::parse_integer(tag.substr(kEventTag.size())).value_or(0);
          });
      const auto resume = [self, found, status](ServedJob&, Time now) {
        self->written_ = found;
        if (!status.ok()) self->fail(status.error(), now);
      };
      loop.post_for_job(self->job_id_, resume, [self] { self->recovering_ = false; });
    });
  }

  void fail(const Error& error, Time now) {
    written_.reset();
    failed_at_ = now;
    if (!std::exchange(has_warned_, true))
      log_event(LogLevel::kWarning, "tensorboard_failed", {{"error", error.message}});
  }

  const std::string path_;
  const std::string job_id_;
  const Time created_;
  std::optional<Written> written_;  // empty until the file has been read
  bool recovering_ = false;
  bool has_warned_ = false;
  Time failed_at_{};
  Time settled_at_{};
  Time listed_at_{};
  TaskCounts evaluations_;  // as they were then
};

}  // namespace

std::string tensorboard_run(const std::string& folder, const JobRecord& record) {
  return text(folder, "/", as_file_name(record.name), "-", record.id.substr(0, 8));
}

JobLoop::Observer tensorboard_writer(const std::string& folder) {
  return follow_each_job<EventWriter>(folder);
}

}  // namespace redpoll
