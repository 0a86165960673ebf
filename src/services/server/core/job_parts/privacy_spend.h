// What a served job has spent of its privacy budget, counting the rounds of states that were put back from a
// backup. docs/privacy.md has the rules. A job that is not private has no plan, and all of this does nothing.
#pragma once

#include "device/update/guarantee.h"
#include "services/server/core/job_parts/registration.h"

namespace redpoll {

class PrivacySpend {
 public:
  PrivacySpend(JobStore& store, const Registration& registration)
      : store_(store), registration_(registration) {}

  const std::optional<PrivacyPlan>& plan() const { return plan_; }
  /// Starts from the plan of the job's package; `replan` must follow.
  void set_plan(std::optional<PrivacyPlan> plan) {
    plan_ = std::move(plan);
    asked_rounds_ = 0;
  }
  /// Gives the plan the job's id, its stored branches and its rounds, as far as the budget allows those.
  /// Returns whether that may have changed it. The noise and the limits stay those of the job's start.
  bool replan();
  /// Whether this state is a copy of a finished job, whose original may have been reopened unseen.
  bool may_have_gone_on_elsewhere() const;

  /// The stamp for all that the job has released; null if that is nothing.
  Tree stamp() { return cached_stamp().stamp; }
  /// The same for a task's config; null too if it is too long for one.
  Tree stamp_for_devices() { return cached_stamp().fits_a_task ? stamp() : Tree(); }
  /// What a task says of the job's guarantee. `last_round` is that of its device's latest update in a sum.
  Guarantee guarantee_for(int64_t last_round);

  /// Brings the ledger up to the job's stored rounds. Call it after each commit, before any reply goes: so
  /// the ledger is never behind what was released, and never ahead of a state that was not put back.
  void record_releases();
  /// Stores the branches that the job's state has lost, and returns whether there are new ones. Call it at
  /// the server's start, before `record_releases`.
  bool store_lost_branches(const Transaction& transaction);

 private:
  struct CachedStamp {
    int64_t rounds = -1;
    std::string branch;
    Tree stamp;
    bool fits_a_task = true;
  };

  const CachedStamp& cached_stamp();
  int64_t closed_rounds() const { return registration_.steering().rounds_at(store_.state().version); }

  JobStore& store_;
  const Registration& registration_;
  const JobRecord& record_ = registration_.record();
  int64_t asked_rounds_ = 0;  // the job's, when they were last planned
  std::optional<PrivacyPlan> plan_;
  CachedStamp cached_;
  Guarantee guarantee_;           // for the plan's rounds, if it has as many
  int64_t recorded_rounds_ = -1;  // that the ledger was last brought up to
  bool has_ledger_failed_ = false;
};

/// Notes in a copy of a state that its source may go on without it.
void mark_as_copy(Database& database, const Transaction& transaction);
/// Tells the ledger that this state's jobs may go on where it cannot see them.
void note_move(Database& database);

}  // namespace redpoll
