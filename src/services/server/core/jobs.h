// All the jobs of a server, in one database.
#pragma once

#include <list>
#include <memory>

#include "services/server/core/pacing.h"
#include "services/server/core/served_job.h"
#include "services/unmasker/link.h"

namespace redpoll {

/// Only work on the job loop may use it. A job, once there, stays at its address unless the transaction that
/// added it fails. On a replica, the others' changes arrive at `follow_others`, at `maintain`, and whenever
/// the lock is taken.
class Jobs {
 public:
  /// `folder` is the one that holds the bases, and the database if that is not shared.
  static Result<std::unique_ptr<Jobs>> open(std::unique_ptr<Database> database, std::string folder,
                                            unmasker::Link::Access access = {});

  /// By id, or else the latest job of that name; null if there is none.
  ServedJob* find(std::string_view id_or_name);
  /// Oldest first.
  const std::list<std::unique_ptr<ServedJob>>& all() const { return jobs_; }

  /// The caller sees to it that no unfinished job has the name. `token_hash` is that of the enrolment token,
  /// and empty for an open job. The package's base must be stored already.
  ServedJob& add(const Transaction& transaction, JobPackage package, std::string token_hash, Time now);

  bool is_shared() const { return database_->is_shared(); }
  Time now() { return database_->now(); }
  /// For a change that is not of one job, such as adding one.
  Transaction lock() { return database_->lock(); }
  /// Reads what other replicas have changed. It asks the database only if that has told of a change.
  void follow_others();

  Bases& bases() { return bases_; }
  Pacing& pacing() { return pacing_; }
  const std::shared_ptr<unmasker::Link>& unmasker() const { return unmasker_; }

  /// The server's own small settings, such as the hash of its admin token.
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
  /// Whether what is in memory is not to be trusted, until the next `commit` has read it again.
  bool is_doomed() const { return database_->failure().has_value(); }

 private:
  Jobs(std::unique_ptr<Database> database, std::string folder)
      : database_(std::move(database)), folder_(std::move(folder)) {}

  bool has_room_for_a_round();
  void check_state_is_here();
  void read_changes();
  void read_all();
  void open_new_jobs();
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
  int64_t revision_ = 0;                                        // the latest that was read
  bool must_read_all_ = true;
  int64_t largest_model_ = 0;  // in bytes, of the jobs that go on
  Pacing pacing_;
  std::shared_ptr<unmasker::Link> unmasker_;
  std::optional<Error> trouble_;
  Cause trouble_cause_ = Cause::kStorage;
  std::map<int64_t, std::string> logged_damage_;  // by the job's key
  std::optional<Time> last_maintained_;
};

}  // namespace redpoll
