// All the jobs of a server, in one database.
#pragma once

#include <list>
#include <memory>
#include <vector>

#include "server/pacing.h"
#include "server/served_job.h"
#include "server/unmasker/link.h"

namespace redpoll {

/// Only work that the engine runs may use it. A job, once there, stays at its address unless the transaction
/// that added it fails. In a shared database, others' changes arrive at `follow_others`, at `tend`, and
/// whenever the turn is taken.
class Jobs {
 public:
  /// `folder` is the one that holds the database, if that is not shared.
  static Result<std::unique_ptr<Jobs>> open(std::unique_ptr<Database> database, std::string folder,
                                            unmasker::Link::Access access = {});

  /// By id, or else the latest job of that name; null if there is none.
  ServedJob* find(std::string_view id_or_name);
  /// Oldest first.
  const std::list<std::unique_ptr<ServedJob>>& all() const { return jobs_; }

  /// `encoded` is `encode_package(package)`. The caller takes the turn, and sees to it that no unfinished job
  /// has the name. `token_hash` is that of the enrolment token, and empty for an open job.
  Result<ServedJob*> add(JobPackage package, ByteView encoded, std::string token_hash, Time now);

  bool is_shared() const { return database_->is_shared(); }
  Time now() { return database_->now(); }
  void take_turn() { database_->take_turn(); }
  /// It asks the database only if that has told of a change.
  void follow_others();

  Pacing& pacing() { return pacing_; }
  const std::shared_ptr<unmasker::Link>& unmasker() const { return unmasker_; }

  /// The server's own small settings, such as the hash of its admin token.
  std::optional<std::string> setting(std::string_view name);
  void put_setting(std::string_view name, std::string_view content);

  /// What time does to each job. Call it a few times a second. Time does not count while there is storage
  /// trouble, and nor does a jump of the clock.
  void tend(Time now);
  /// Dooms the transaction, for work that broke off in the middle.
  void abandon(Error error) { database_->fail(std::move(error)); }

  /// Ends the transaction. If it fails, all goes back to what is stored.
  Status commit(bool counts_too);
  /// Whether the open transaction holds anything that a reply must wait for.
  bool has_changes() const;
  /// Why the latest write failed, until one succeeds with room to spare for a round.
  const std::optional<Error>& storage_trouble() const { return trouble_; }
  /// Whether what is in memory is not to be trusted, until the next `commit` has read it again.
  bool is_doomed() const { return database_->failure().has_value(); }

 private:
  Jobs(std::unique_ptr<Database> database, std::string folder)
      : database_(std::move(database)), folder_(std::move(folder)) {}

  bool has_room_for_a_round();
  void read_changes();
  void read_all();
  void open_new_jobs();
  void measure_models();
  void announce();

  std::unique_ptr<Database> database_;
  std::string folder_;
  std::list<std::unique_ptr<ServedJob>> jobs_;
  std::map<std::string, std::pair<int64_t, Phase>> announced_;  // by id, the version and phase last logged
  int64_t revision_ = 0;                                        // the latest that was read
  bool must_read_all_ = true;
  int64_t largest_model_ = 0;  // in bytes, of the jobs that go on
  Pacing pacing_;
  std::shared_ptr<unmasker::Link> unmasker_;
  std::optional<Error> trouble_;
  std::optional<Time> last_tend_;
  bool was_interrupted_ = false;  // the jobs' clocks are yet to be started again
};

/// Refuses a masked job that its unmasker will not have. One that is only away is waited for. It uses the
/// network.
Status check_with_unmasker(unmasker::Link& link, const JobPackage& package);

}  // namespace redpoll
