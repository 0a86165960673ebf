// The jobs of one lane, in one database; see lanes.h.
#pragma once

#include <atomic>
#include <list>
#include <memory>

#include "services/server/core/inheritance.h"
#include "services/server/core/pacing.h"
#include "services/server/core/served_job.h"
#include "services/server/store/catalogue_rows.h"
#include "services/unmasker/link.h"

namespace redpoll {

/// Hands the memory that was freed back to the system, where the allocator would keep it.
void return_free_memory();

/// Only work on the job loop may use it. A job stays at its address for as long as one piece of work runs. On
/// a replica, the others' changes arrive at `follow_others`, at `maintain`, and whenever the lock is taken.
class Jobs {
 public:
  /// It has no job yet. `folder` is the one that holds the bases, and the database if that is not shared.
  Jobs(std::unique_ptr<Database> database, std::string folder, unmasker::Link::Access access = {});
  Jobs(const Jobs&) = delete;
  Jobs& operator=(const Jobs&) = delete;

  /// By id, or else the latest job of that name; null if there is none.
  ServedJob* find(std::string_view id_or_name);
  /// Oldest first.
  const std::list<std::unique_ptr<ServedJob>>& all() const { return jobs_; }

  /// Writes the rows of a new job, with the devices that it inherits. It does not take the job on.
  void store_new(const Transaction& transaction, const JobRecord& record, JobPackage package,
                 const Inheritance& inherited = {});
  /// Opens a stored job, damaged or not, and counts the rounds that a restored state has lost. It commits.
  /// `loss` says why the rows of the job are not here, if they are not.
  Status take_on(int64_t key, const std::optional<Error>& loss = {});
  /// Forgets a job, whose rows stay.
  void let_go(int64_t key);
  /// `delete_job`, which also takes the job away if it is here.
  void erase(const Transaction& transaction, const DeletedJob& job);

  Database& database() { return *database_; }
  bool is_shared() const { return database_->is_shared(); }
  Time now() { return database_->now(); }
  /// On the main lane, for a change that is not of one job.
  Transaction lock() { return database_->lock(); }
  /// Reads what other replicas have changed, if the database has told of a change or `in_any_case`. Call it
  /// only between two pieces of work.
  void follow_others(bool in_any_case);
  /// Dooms the transaction if the state was moved away, or has lost jobs.
  void check_state_is_here();

  Bases& bases() { return bases_; }
  Pacing& pacing() { return pacing_; }
  const std::shared_ptr<unmasker::Link>& unmasker() const { return unmasker_; }

  /// The server's own small settings, such as the hash of its admin token. Only the main lane has them.
  std::optional<std::string> setting(std::string_view name) { return read_note(*database_, kNoJob, name); }
  static void put_setting(const Transaction& transaction, std::string_view name, std::string_view content) {
    write_note(transaction, kNoJob, name, content);
  }

  /// `ServedJob::resume` for each job, stored. A job that fails in that does not keep the others from
  /// starting.
  void resume();
  /// What time does to each job. Call it a few times a second. Time does not count while there is storage
  /// trouble, and nor does a jump of the clock.
  void maintain(Time now);
  /// Call it when the server stops, so that the jobs' clocks go on from exactly here.
  void mark_shutdown();
  /// Whether all its jobs have ended and hold no memory, so that `maintain` has nothing to do.
  bool is_dormant() const;
  /// Gives back what idle jobs have let go. Call it after `maintain` and its commit.
  void tidy_memory();

  /// Does the work unless the transaction is doomed, and dooms it if the work throws.
  void guarded(const std::function<void()>& work);
  /// The key of the job that the latest such work was for, or `kNoJob`.
  int64_t current_job() const { return database_->work_tag(); }
  /// Reports a failure outside a transaction. With `kNoJob` it concerns every job that has not ended.
  void ran_out_of_memory(int64_t job);
  /// Dooms the transaction, for work that broke off in the middle.
  void abandon(Error error) { database_->fail(std::move(error)); }

  /// Ends the transaction. If it fails, all goes back to what is stored. A job that has nothing new but
  /// counts is written only if `counts_too`.
  Status commit(bool counts_too);
  /// Whether the open transaction holds anything that a reply must wait for.
  bool has_changes() const;
  /// Why the latest write failed, until one succeeds with room to spare for a round.
  const std::optional<Error>& storage_trouble() const { return trouble_; }
  /// Whether that is of a kind that passes, such as a full disk, and not a loss of the state.
  bool trouble_may_pass() const { return trouble_cause_ == Cause::kStorage; }
  /// What a round of its largest job may write to the folder, as last measured. Any thread may ask.
  int64_t bytes_for_a_round() const;
  /// Whether what is in memory is not to be trusted, until the next `commit` has read it again.
  bool is_doomed() const { return database_->failure().has_value(); }

 private:
  bool has_room_for_a_round();
  Status open(int64_t key, const std::optional<Error>& loss);
  void drop(int64_t key);
  void read_changes(bool may_drop);
  void read_all();
  void open_missing_jobs();
  void measure_models();
  void flush(bool counts_too);
  void recover(const Error& error, int64_t job_key);
  void announce();
  void announce_damage();

  std::unique_ptr<Database> database_;
  std::string folder_;
  Bases bases_{*database_, folder_};
  std::list<std::unique_ptr<ServedJob>> jobs_;
  std::map<std::string, std::pair<int64_t, Phase>> announced_;  // by id, the version and phase last logged
  std::map<int64_t, int64_t>
      revisions_;         // by the key of each job that it has taken on, the last that was read
  int64_t last_key_ = 0;  // that the database was seen to have
  bool must_read_all_ = false;
  bool has_freed_memory_ = false;
  std::atomic<int64_t> largest_model_ = 0;  // in bytes, of the jobs that go on
  Pacing pacing_;
  std::shared_ptr<unmasker::Link> unmasker_;
  std::optional<Error> trouble_;
  Cause trouble_cause_ = Cause::kStorage;
  std::map<int64_t, std::string> logged_damage_;  // by the job's key
  std::optional<Time> last_maintained_;
};

}  // namespace redpoll
