// The times that do not count against a job's deadlines: while no server is up, and while one lacks storage,
// memory or its unmasker.
#pragma once

#include "services/server/core/job_parts/registration.h"

namespace redpoll {

class Outages {
 public:
  Outages(Database& database, JobStore& store, const Registration& registration)
      : database_(database), store_(store), job_(registration.job()), steering_(registration.steering()) {}

  /// For a job that was just read from the store: the time since a server was last up is to be skipped.
  void after_restart() { pause_ = Pause::kServerWasDown; }
  /// For an outage of unknown length: each open task is to get a whole deadline.
  void interrupt();
  /// Whether either of those waits for `end_pause`.
  bool is_paused() const { return pause_ != Pause::kNone && !has_ended_pause_; }
  /// Moves the deadlines. False if no time was lost after all, since other replicas were up.
  bool end_pause(const Transaction& transaction, Time now);
  /// Gives each open task a whole deadline from now.
  void reset_deadlines(const Transaction& transaction, Time now);
  /// Gives each open task back the time since then, up to a whole deadline from now.
  void skip_since(const Transaction& transaction, Time then, Time now);

  /// Stores that a server is up, if anything in the job depends on the clock. Only then does it take the
  /// lock.
  void mark_served(Time now);
  /// The same, if the last mark is old enough. Call it a few times a second.
  void heartbeat(Time now);
  /// A transaction that changes the job carries the mark for free.
  void mark_with_changes(const Transaction& transaction, Time now);

  /// Why the unmasker last failed, until it answers.
  const std::optional<Error>& unmasker_trouble() const { return unmasker_trouble_; }
  void unmasker_failed(const Error& error);
  /// Returns whether that ends an outage.
  bool unmasker_answered();

  /// Whether the job's work has lately failed for lack of memory, with no update or round stored since.
  bool is_short_of_memory() const { return shortage_.has_value(); }
  void ran_out_of_memory();
  /// Whether the job is to be left alone for now, just after such a failure.
  bool rests_for_memory(bool can_close_round, Time now);

  void on_commit();
  void on_rollback() { has_ended_pause_ = false; }

 private:
  enum class Pause : uint8_t { kNone, kServerWasDown, kInterrupted };

  struct Shortage {
    std::optional<Time> since;  // the first `rests_for_memory` after the latest failure
  };

  bool depends_on_clock() const;
  Duration heartbeat_interval() const;
  /// That any open task may have been given.
  Duration longest_deadline() const;

  Database& database_;
  JobStore& store_;
  const Job& job_;
  const Steering& steering_;
  Pause pause_ = Pause::kNone;
  bool has_ended_pause_ = false;  // in the open transaction
  std::optional<Error> unmasker_trouble_;
  std::optional<Shortage> shortage_;
  int64_t stored_progress_ = 0;  // accepted updates and closed rounds
};

}  // namespace redpoll
