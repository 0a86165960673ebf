// What served jobs have spent of their privacy, counted across jobs that are submitted again and states that
// are put back from a backup. docs/privacy.md has the rules.
#pragma once

#include "services/server/core/jobs.h"

namespace redpoll {

/// The stamp for all that the job has released; null if that is nothing, or the job is not private.
Tree released_spend(ServedJob& job);
/// The same for a task's config; null too if it is too long for one.
Tree spend_for_devices(ServedJob& job);

/// For a new job: gives it another model, whose stamp also holds what jobs of its name or definition have
/// spent, and plans it again. Refuses it if that leaves no budget. The caller holds the turn.
Status count_earlier_jobs(JobPackage& package, const Jobs& jobs);

/// Brings the ledger up to the job's stored version. Call it after each commit, before any reply goes: so the
/// ledger is never behind what was released, and never ahead of a state that was not put back.
void record_releases(ServedJob& job);

/// Stores the branches that the job's state has lost, and finishes the job if they leave it no round. Call it
/// at the start, in the turn, before `record_releases`.
Status count_lost_rounds(ServedJob& job, Time now);

/// Notes that the source of this state may go on without it.
void mark_as_copy(Database& database);
/// Tells the ledger that this state's jobs may go on where it cannot see them.
void note_move(Database& database);

}  // namespace redpoll
