// What a served job has spent of its privacy budget, counting the rounds of states that were put back from a
// backup. docs/privacy.md has the rules. A job that is not private has no plan, and all of this does nothing.
#pragma once

#include "services/server/store/job_store.h"

namespace redpoll {

class PrivacySpend {
 public:
  PrivacySpend(JobStore& store, const JobRecord& record) : store_(store), record_(record) {}

  const std::optional<PrivacyPlan>& plan() const { return plan_; }
  /// Starts from the plan of the job's package; `replan` must follow.
  void set_plan(std::optional<PrivacyPlan> plan) { plan_ = std::move(plan); }
  /// Gives the plan the job's id and its stored branches. Returns whether those have changed it, perhaps to
  /// fewer rounds.
  bool replan();

  /// The stamp for all that the job has released; null if that is nothing.
  Tree stamp() { return cached_stamp().stamp; }
  /// The same for a task's config; null too if it is too long for one.
  Tree stamp_for_devices() { return cached_stamp().fits_a_task ? stamp() : Tree(); }

  /// Brings the ledger up to the job's stored version. Call it after each commit, before any reply goes: so
  /// the ledger is never behind what was released, and never ahead of a state that was not put back.
  void record_releases();
  /// Stores the branches that the job's state has lost, and returns whether there are new ones. Call it at
  /// the server's start, before `record_releases`.
  bool store_lost_branches(const Transaction& transaction);

 private:
  struct CachedStamp {
    int64_t version = -1;
    std::string branch;
    Tree stamp;
    bool fits_a_task = true;
  };

  const CachedStamp& cached_stamp();

  JobStore& store_;
  const JobRecord& record_;
  std::optional<PrivacyPlan> plan_;
  CachedStamp cached_;
  int64_t recorded_version_ = -1;  // that the ledger was last brought up to
  bool has_ledger_failed_ = false;
};

/// Notes in a copy of a state that its source may go on without it.
void mark_as_copy(Database& database, const Transaction& transaction);
/// Tells the ledger that this state's jobs may go on where it cannot see them.
void note_move(Database& database);

}  // namespace redpoll
