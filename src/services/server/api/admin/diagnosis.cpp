#include "services/server/api/admin/diagnosis.h"

#include "services/server/api/admin/examination.h"

namespace redpoll::admin {

Diagnosis diagnose(ServedJob& job, const Jobs& jobs, Time now) {
  const JobState state = job.state();
  const std::string rounds = so_many(state.version, "round");
  switch (state.phase) {
    case Phase::kFinished:
      if (state.version == job.planned_rounds() && state.version < job.job().federation.rounds)
        return {"finished",
                text("The job finished after ", rounds, ", as one more would pass its privacy budget.")};
      return {"finished", state.version < job.job().federation.rounds
                              ? text("The job reached its target, and finished after ", rounds, ".")
                              : text("The job has finished its ", rounds, ".")};
    case Phase::kCancelled: return {"cancelled", text("The job was cancelled after ", rounds, ".")};
    case Phase::kGaveUp:
      return {"gave_up",
              text("The job gave up after ", rounds, ", as no update was accepted for ",
                   duration_text(job.job().federation.give_up_after), " (federation.give_up_after).")};
    case Phase::kPaused:
    case Phase::kRunning: break;
  }
  if (const std::optional<Error>& trouble = jobs.storage_trouble()) {
    return {
        "storage",
        text("The server cannot store anything (", trouble->message, "), so devices are told to try later",
             jobs.trouble_may_pass() ? "; the job goes on by itself once the disk has room." : ".")};
  }
  if (job.is_stopped_by_damage()) {
    return {"damaged",
            text("The job cannot go on, as its stored state is damaged (", job.damage().description(),
                 "); restore a backup, or download a sound version, cancel the job and submit a new one "
                 "that starts from it.")};
  }
  if (job.is_short_of_memory()) {
    return {"memory",
            text("The server has run out of memory in round ", state.version + 1,
                 ", so devices are told to try later; nothing is lost, and the job goes on by itself "
                 "once the server has more.")};
  }
  if (const std::optional<Error>& trouble = job.unmasker_trouble()) {
    return {"unmasker", text("Round ", state.version + 1, " waits for the unmasker (", trouble->message,
                             "); nothing is lost, and the job goes on by itself once that answers.")};
  }
  if (state.is_sealed)
    return {"advancing", text("The job is advancing: round ", state.version + 1, " is being unmasked.")};
  if (state.phase == Phase::kPaused)
    return {"paused", "The job is paused, so devices get no new tasks; `redpoll job resume` lets it go on."};
  return examine(job, now);
}

}  // namespace redpoll::admin
