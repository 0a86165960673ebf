#include "services/server/core/steering_rules.h"

namespace redpoll {
namespace {

constexpr const char* kFollowUp = "submit a new job, with this one's model as its initial_weights";

// A client sends the same order again after this.
Error round_is_closing(const ServedJob& job) {
  return {ErrorKind::kIo, text("round ", job.closed_rounds() + 1, " is being closed; try again")};
}

// The unmasker or a strategy may have seen a sealed round with its noise, so it must be counted.
Status check_round_can_be_dropped(const ServedJob& job) {
  const JobState state = job.state();
  if (!job.job().privacy.is_on || !state.is_sealed) return {};
  if (!is_over(state.phase) && state.failure.empty()) return round_is_closing(job);
  return invalid("round ", job.closed_rounds() + 1,
                 " of this private job was sealed and may have been released, so dropping it would leave its "
                 "spend uncounted; ",
                 is_over(state.phase) ? kFollowUp : "resume the job, and let that round close first");
}

Status check_budget(ServedJob& job, int64_t rounds) {
  if (!job.privacy()) return {};
  if (job.spend().may_have_gone_on_elsewhere()) {
    return invalid(
        "this private job was restored from a copy, and no ledger tells whether the original was "
        "given more rounds since, so no more can be accounted for; ",
        kFollowUp);
  }
  PrivacyPlan plan = *job.privacy();
  plan.rounds = rounds;
  const double epsilon = plan.epsilon_after(rounds);
  plan.keep_to_budget();
  if (plan.rounds == rounds) return {};
  return invalid("federation.rounds is ", rounds, ", which would spend an epsilon of ", epsilon,
                 ", but the budget of ", plan.settings.epsilon.value_or(0), " allows ", plan.rounds,
                 " rounds. To go further, ", kFollowUp, " and a budget for both");
}

Status check_state_is_whole(ServedJob& job) {
  const JobState state = job.state();
  if (job.damage().to_job() || job.damage().versions().contains(state.version)) return job.damage().error();
  RP_TRY(check_round_can_be_dropped(job));
  const Algorithm algorithm = algorithm_of(job.job());
  const std::string remedy = text(". `redpoll job rollback NAME --version ", state.version,
                                  "` starts that afresh from the last weights; then give it more rounds");
  if (job.store().has_lost_server_state(!algorithm.server_state.empty()))
    return invalid("an earlier release deleted the state of this job's server step when it finished", remedy);
  if (algorithm.start_afresh != nullptr && state.round.updates > 0) {
    return invalid("this job finished in the middle of a round, whose updates its algorithm's state lacks",
                   remedy);
  }
  return {};
}

// Whether a job may have rounds that it would not have had: by reopening a finished job, or by raising the
// rounds of one that goes on. `check_no_successor` has what depends on other jobs.
Status check_more_rounds(ServedJob& job, int64_t rounds) {
  RP_TRY(check_budget(job, rounds));
  return is_over(job.state().phase) ? check_state_is_whole(job) : Status();
}

}  // namespace

Result<bool> check_change(ServedJob& job, const Job& wanted) {
  if (job.is_stopped_by_damage() || job.damage().to_job()) return job.damage().error();
  const Job& latest = job.registration().latest();
  const bool is_finished = job.state().phase == Phase::kFinished;
  const int64_t closed = job.closed_rounds();
  const bool has_other_rounds = wanted.federation.rounds != latest.federation.rounds;
  const int64_t rounds = has_other_rounds ? wanted.federation.rounds : job.planned_rounds();
  if (rounds < closed) {
    return invalid("federation.rounds is ", rounds, ", but ", closed,
                   " have closed; `redpoll job rollback` goes back to an earlier version");
  }
  if (rounds == closed && !is_finished && job.state().is_sealed) return round_is_closing(job);
  const bool has_other_target = wanted.evaluation.target != latest.evaluation.target ||
                                wanted.evaluation.target_metric != latest.evaluation.target_metric;
  const bool grows = rounds > job.planned_rounds();
  const bool reopens = is_finished && rounds > closed && (grows || has_other_target);
  if (grows || reopens) RP_TRY(check_more_rounds(job, rounds));
  return reopens;
}

Status check_rollback(const ServedJob& job) {
  if (job.job().statistics.is_on)
    return invalid("a statistics job has one round, which cannot be taken back; submit a new job");
  if (job.is_stopped_by_damage() || job.damage().to_job()) return job.damage().error();
  return check_round_can_be_dropped(job);
}

}  // namespace redpoll
