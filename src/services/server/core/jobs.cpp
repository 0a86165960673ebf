#include "services/server/core/jobs.h"

#include <algorithm>
#include <limits>
#include <new>

#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/common/state_folder.h"

namespace redpoll {
namespace {

// With more between two calls of `maintain`, the clock was set or the machine was asleep.
constexpr Duration kMaxGap = std::chrono::seconds(30);

}  // namespace

Result<std::unique_ptr<Jobs>> Jobs::open(std::unique_ptr<Database> database, std::string folder,
                                         unmasker::Link::Access access) {
  std::unique_ptr<Jobs> jobs(new Jobs(std::move(database), std::move(folder)));
  jobs->unmasker_ = std::make_shared<unmasker::Link>(std::move(access));
  jobs->database_->on_lock([self = jobs.get()] {
    self->check_state_is_here();
    self->read_changes();
  });
  jobs->check_state_is_here();
  jobs->bases_.drop_unfinished_files();
  // Taking a replica's lock reads all. A job notes its damage and does not read those rows again, so this
  // ends.
  for (bool is_read = false; !is_read;) {
    jobs->must_read_all_ = true;
    jobs->is_shared() ? void(jobs->lock()) : jobs->read_all();
    const Status status = jobs->database_->commit();
    is_read = status.ok();
    if (!is_read && jobs->database_->cause() != Cause::kDamage) return status.error();
  }
  for (const std::unique_ptr<ServedJob>& job : jobs->jobs_)
    jobs->announced_[job->record().id] = {job->state().version, job->state().phase};
  return jobs;
}

void Jobs::check_state_is_here() {
  const StatePresence presence = read_presence(*database_);
  if (!presence.moved_to.empty())
    database_->fail(invalid("this state was moved to ", presence.moved_to, "; serve it from there"),
                    Cause::kLost);
  if (presence.jobs < std::ssize(announced_))
    database_->fail(
        {ErrorKind::kIo,
         "the database has lost jobs that it had stored; stop the replicas, and restore a backup"},
        Cause::kLost);
}

void Jobs::open_new_jobs() {
  const int64_t last = jobs_.empty() ? 0 : jobs_.back()->record().key;
  for (JobRow& row : read_job_rows(*database_, last + 1, std::numeric_limits<int64_t>::max())) {
    auto job = std::make_unique<ServedJob>(*database_, bases_, std::move(row));
    if (is_doomed()) return;
    // A failure shows as the job's damage, or dooms the transaction.
    static_cast<void>(jobs_.emplace_back(std::move(job))->read_privacy());
  }
  measure_models();
}

// If this fails, the transaction is doomed, and its end brings us here again.
void Jobs::read_all() {
  std::map<int64_t, std::string> stored = read_job_ids(*database_);
  if (is_doomed()) return;
  jobs_.remove_if([&](const auto& job) { return stored[job->record().key] != job->record().id; });
  for (const std::unique_ptr<ServedJob>& job : jobs_) job->reload();
  open_new_jobs();
  revision_ = 0;
  must_read_all_ = false;
}

void Jobs::read_changes() {
  if (must_read_all_) return database_->others_may_write() ? void(lock()) : read_all();
  int64_t latest = revision_;
  const auto changed = read_changed_summaries(*database_, latest);
  const bool has_new_job =
      !changed.empty() && (jobs_.empty() || changed.rbegin()->first > jobs_.back()->record().key);
  // A job is opened from many rows, which must hold still. Taking the lock brings us here again.
  if (has_new_job && database_->others_may_write()) return void(lock());
  revision_ = latest;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (const auto found = changed.find(job->record().key); found != changed.end())
      job->catch_up(found->second);
  }
  if (has_new_job) open_new_jobs();
}

void Jobs::follow_others() {
  if (database_->has_news()) read_changes();
}

// Finds the largest model, by which other replicas' timeouts and the room for a round are judged.
// Closing a round with noise takes a healthy replica well under a second for each megabyte of weights.
void Jobs::measure_models() {
  largest_model_ = 0;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (is_over(job->state().phase)) continue;
    const std::optional<WeightsFile> weights = job->store().weights_file(job->state().version, false);
    if (weights) largest_model_ = std::max(largest_model_, weights->size);
  }
  database_->extend_timeouts(std::chrono::seconds(largest_model_ >> 20));
}

ServedJob* Jobs::find(std::string_view id_or_name) {
  ServedJob* named = nullptr;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (job->record().id == id_or_name) return job.get();
    if (job->record().name == id_or_name) named = job.get();
  }
  return named;
}

ServedJob& Jobs::add(const Transaction& transaction, JobPackage package, std::string token_hash, Time now) {
  const JobRecord record{.key = jobs_.empty() ? 1 : jobs_.back()->record().key + 1,
                         .id = random_hex(16),
                         .name = package.definition.job.name,
                         .created = now,
                         .token_hash = std::move(token_hash)};
  jobs_.push_back(std::make_unique<ServedJob>(*database_, bases_, transaction, record, std::move(package)));
  measure_models();
  return *jobs_.back();
}

void Jobs::resume() {
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    // Either failure shows in a status, and `maintain` tries again.
    guarded([&] { static_cast<void>(job->resume(now())); });
    static_cast<void>(commit(false));
    if (is_doomed()) return;
  }
}

void Jobs::mark_shutdown() {
  if (trouble_) return;
  for (const std::unique_ptr<ServedJob>& job : jobs_) job->outages().mark_served(now());
}

void Jobs::guarded(const std::function<void()>& work) {
  database_->set_work_tag(kNoJob);
  try {
    if (!is_doomed()) work();
  } catch (const std::bad_alloc&) {
    database_->fail(out_of_memory(), Cause::kMemory);
  } catch (const std::exception& error) {
    abandon({ErrorKind::kIo, text("the server failed: ", error.what())});
  }
}

void Jobs::ran_out_of_memory(int64_t job) {
  for (const std::unique_ptr<ServedJob>& one : jobs_) {
    if (job == kNoJob ? !is_over(one->state().phase) : one->record().key == job)
      one->outages().ran_out_of_memory();
  }
}

void Jobs::maintain(Time now) {
  const Duration gap = now - std::exchange(last_maintained_, now).value_or(now);
  if (std::chrono::abs(gap) > kMaxGap) {
    log_event(LogLevel::kWarning, "clock_jumped", {{"seconds", gap / std::chrono::seconds(1)}});
    for (const std::unique_ptr<ServedJob>& job : jobs_) job->outages().interrupt();
  }
  if (trouble_) {
    // Only a write can show that the trouble is over.
    if (has_room_for_a_round()) put_setting(lock(), "last_probe", text(now.count()));
    return;
  }
  if (database_->others_may_write()) read_changes();
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (is_doomed()) return;
    const Status status = job->maintain(now);
    if (status.ok() || is_doomed() || job->damage().to_job()) continue;
    log_event(LogLevel::kError, "job_failed",
              {{"job", job->record().name}, {"error", status.error().message}});
  }
}

// A small write may fit where no update does.
bool Jobs::has_room_for_a_round() {
  constexpr int64_t kForRows = 256 << 10;
  constexpr int64_t kCopies = 3;  // the weights, and a sum of twice their size
  if (is_shared()) return true;
  measure_models();
  return has_room(folder_, kCopies * largest_model_ + kForRows);
}

bool Jobs::has_changes() const {
  return database_->has_written() || database_->blocks_others() ||
         std::ranges::any_of(jobs_, [](const auto& job) { return job->store().has_changes(); });
}

void Jobs::flush(bool counts_too) {
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (counts_too && is_shared() && !is_over(job->state().phase)) job->activity().share(*database_);
    if (!job->store().has_changes() && !(counts_too && job->store().has_new_counts())) continue;
    database_->set_work_tag(job->record().key);
    job->store().flush(job->lock());
  }
}

Status Jobs::commit(bool counts_too) {
  guarded([&] { flush(counts_too); });
  const bool has_written = database_->has_written();
  Status status = database_->commit();
  if (!status.ok()) {
    guarded([&, job = current_job()] { recover(status.error(), job); });
    return status;
  }
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    job->outages().on_commit();
    job->spend().record_releases();
  }
  announce_damage();
  if (!has_written) return {};
  if (trouble_ && has_room_for_a_round()) {
    trouble_.reset();
    log_event(LogLevel::kInfo, "storage_recovered");
  }
  announce();
  return {};
}

// Only a failure of the storage itself is every job's trouble.
void Jobs::recover(const Error& error, int64_t job_key) {
  const Cause cause = database_->cause();
  if (cause == Cause::kMemory) {
    ran_out_of_memory(job_key);
  } else if (cause != Cause::kDamage) {
    if (!trouble_) log_event(LogLevel::kError, "storage_failed", {{"error", error.message}});
    trouble_ = error;
    trouble_cause_ = cause;
    for (const std::unique_ptr<ServedJob>& job : jobs_) job->outages().interrupt();
  }
  must_read_all_ = true;
  read_changes();
}

void Jobs::announce_damage() {
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    const std::string damage = job->damage().description();
    if (!damage.empty() && std::exchange(logged_damage_[job->record().key], damage) != damage)
      log_event(LogLevel::kError, "job_damaged", {{"job", job->record().name}, {"error", damage}});
  }
}

// Only what is stored is logged.
void Jobs::announce() {
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    const JobState state = job->state();
    const auto say = [&](std::string_view event) {
      log_event(LogLevel::kInfo, event,
                {{"job", job->record().name},
                 {"job_id", job->record().id},
                 {"version", state.version},
                 {"updates", state.tasks[TaskState::kAccepted]}});
    };
    const auto [last, is_new] = announced_.try_emplace(job->record().id, 0, Phase::kRunning);
    if (is_new) say("job_added");
    if (std::exchange(last->second.first, state.version) != state.version) say("round_closed");
    if (std::exchange(last->second.second, state.phase) != state.phase)
      say(text("job_", name_of(state.phase)));
  }
}

}  // namespace redpoll
