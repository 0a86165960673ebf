#include "services/server/core/jobs.h"

#include <algorithm>
#include <new>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "services/common/log.h"
#include "services/common/state_folder.h"

namespace redpoll {
namespace {

// With more between two calls of `maintain`, the clock was set or the machine was asleep.
constexpr Duration kMaxGap = std::chrono::seconds(30);

}  // namespace

void return_free_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

Jobs::Jobs(std::unique_ptr<Database> database, std::string folder, unmasker::Link::Access access)
    : database_(std::move(database)),
      folder_(std::move(folder)),
      unmasker_(std::make_shared<unmasker::Link>(std::move(access))) {
  database_->on_lock([this] {
    check_state_is_here();
    read_changes(false);
  });
  measure_models();
}

void Jobs::check_state_is_here() {
  const StatePresence presence = read_presence(*database_);
  if (!presence.moved_to.empty())
    database_->fail(invalid("this state was moved to ", presence.moved_to, "; serve it from there"),
                    Cause::kLost);
  if (presence.last_key < last_key_)
    database_->fail(
        {ErrorKind::kIo,
         "the database has lost jobs that it had stored; stop the replicas, and restore a backup"},
        Cause::kLost);
  last_key_ = std::max(last_key_, presence.last_key);
}

void Jobs::store_new(const Transaction& transaction, const JobRecord& record, JobPackage package,
                     const Inheritance& inherited) {
  ServedJob job(*database_, bases_, transaction, record, std::move(package));
  write_inheritance(transaction, job, inherited);
  job.store().flush(transaction);
}

// The lost rounds are counted before the first commit, after which the ledger is written.
Status Jobs::open(int64_t key, const std::optional<Error>& loss) {
  const Transaction transaction = lock();
  open_missing_jobs();
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (job->record().key != key) continue;
    announced_[job->record().id] = {job->state().version, job->state().phase};
    if (loss) {
      job->store().damage().clear();
      job->store().damage().note(loss->message);
    }
    const Status counted = job->count_lost_rounds(transaction, now());
    if (!job->is_stopped_by_damage()) RP_TRY(counted);
  }
  return {};
}

Status Jobs::take_on(int64_t key, const std::optional<Error>& loss) {
  revisions_[key] = 0;
  // A job notes its damage and does not read those rows again, so this ends.
  while (true) {
    guarded([&] {
      if (const Status opened = open(key, loss); !opened.ok()) abandon(opened.error());
    });
    const bool has_met_damage = is_doomed() && database_->cause() == Cause::kDamage;
    const Status stored = commit(false);
    if (has_met_damage) continue;
    if (!stored.ok()) let_go(key);
    return stored;
  }
}

void Jobs::drop(int64_t key) {
  jobs_.remove_if([&](const std::unique_ptr<ServedJob>& job) {
    if (job->record().key == key) announced_.erase(job->record().id);
    return job->record().key == key;
  });
  logged_damage_.erase(key);
}

void Jobs::let_go(int64_t key) {
  drop(key);
  revisions_.erase(key);
}

// If the transaction fails, `read_all` opens the job again.
void Jobs::erase(const Transaction& transaction, const DeletedJob& job) {
  delete_job(transaction, job);
  database_->wipe_history();
  drop(job.record.key);
}

void Jobs::open_missing_jobs() {
  std::set<int64_t> opened;
  for (const std::unique_ptr<ServedJob>& job : jobs_) opened.insert(job->record().key);
  for (const auto& [key, revision] : revisions_) {
    if (opened.contains(key)) continue;
    for (JobRow& row : read_job_rows(*database_, key, key)) {
      auto job = std::make_unique<ServedJob>(*database_, bases_, std::move(row));
      if (is_doomed()) return;
      // A failure shows as the job's damage, or dooms the transaction.
      static_cast<void>(jobs_.emplace_back(std::move(job))->read_privacy());
      if (is_over(jobs_.back()->state().phase)) jobs_.back()->unload();
    }
  }
  jobs_.sort([](const auto& one, const auto& other) { return one->record().key < other->record().key; });
  measure_models();
}

// If this fails, the transaction is doomed, and its end brings us here again.
void Jobs::read_all() {
  std::map<int64_t, std::string> stored = read_job_ids(*database_);
  if (is_doomed()) return;
  for (auto& [key, revision] : revisions_) {
    revision = 0;
    if (!stored.contains(key)) drop(key);
  }
  for (const std::unique_ptr<ServedJob>& job : jobs_) job->reload();
  open_missing_jobs();
  must_read_all_ = false;
}

// Work that is under way may hold a job that another replica has deleted. Its transaction is doomed instead.
void Jobs::read_changes(bool may_drop) {
  if (must_read_all_) return database_->others_may_write() ? void(lock()) : read_all();
  std::vector<int64_t> deleted;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    const int64_t key = job->record().key;
    const SummaryNews news = read_summary_news(*database_, key, revisions_[key]);
    if (!news.revision && is_deleted(*database_, key)) deleted.push_back(key);
    if (is_doomed() || !news.revision || std::exchange(revisions_[key], *news.revision) == *news.revision)
      continue;
    job->catch_up(news.summary);
  }
  if (!deleted.empty() && !may_drop)
    return database_->fail({ErrorKind::kIo, "the job has just been deleted"}, Cause::kDamage);
  for (const int64_t key : deleted) drop(key);
}

void Jobs::follow_others(bool in_any_case) {
  if (database_->others_may_write() && (database_->has_news() || in_any_case || must_read_all_))
    read_changes(true);
}

// Finds the largest model, by which other replicas' timeouts and the room for a round are judged.
// Closing a round with noise takes a healthy replica well under a second for each megabyte of weights.
void Jobs::measure_models() {
  int64_t largest = 0;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (is_over(job->state().phase)) continue;
    const std::optional<WeightsFile> weights = job->store().weights_file(job->state().version, false);
    if (weights) largest = std::max(largest, weights->size);
  }
  largest_model_ = largest;
  // Without a job it is a replica's main lane, whose lock is held while a job of any size is packaged.
  constexpr int64_t kSecondsForNewJob = 10;
  database_->extend_timeouts(std::chrono::seconds(revisions_.empty() ? kSecondsForNewJob : largest >> 20));
}

ServedJob* Jobs::find(std::string_view id_or_name) {
  ServedJob* named = nullptr;
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (job->record().id == id_or_name) return job.get();
    if (job->record().name == id_or_name) named = job.get();
  }
  return named;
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
  if (database_->others_may_write()) read_changes(true);
  for (const std::unique_ptr<ServedJob>& job : jobs_) {
    if (is_doomed()) return;
    const bool was_loaded = !job->is_unloaded();
    const Status status = job->maintain(now);
    has_freed_memory_ = has_freed_memory_ || (was_loaded && job->is_unloaded());
    if (status.ok() || is_doomed() || job->damage().to_job()) continue;
    log_event(LogLevel::kError, "job_failed",
              {{"job", job->record().name}, {"error", status.error().message}});
  }
}

void Jobs::tidy_memory() {
  if (is_dormant()) database_->release_memory();
  if (std::exchange(has_freed_memory_, false)) return_free_memory();
}

bool Jobs::is_dormant() const {
  return !trouble_ && std::ranges::all_of(jobs_, [](const std::unique_ptr<ServedJob>& job) {
    const JobState state = job->state();
    return job->is_unloaded() && is_over(state.phase) && state.evaluations[TaskState::kOpen] == 0;
  });
}

int64_t Jobs::bytes_for_a_round() const {
  constexpr int64_t kCopies = 6;  // the weights and a sum of twice their size, in the log and in the database
  return is_shared() ? 0 : kCopies * largest_model_;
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
  read_changes(true);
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
    const auto last = announced_.try_emplace(job->record().id, state.version, state.phase).first;
    if (std::exchange(last->second.first, state.version) != state.version)
      say(job->steering().source_of(state.version) ? "rolled_back" : "round_closed");
    if (std::exchange(last->second.second, state.phase) != state.phase) {
      say(text("job_", name_of(state.phase)));
      guarded([&] { measure_models(); });
    }
  }
}

}  // namespace redpoll
