// Sealing and closing the rounds of a job with a strategy; see job_parts/strategy_step.h.
#include "services/server/core/served_job.h"

namespace redpoll {

bool ServedJob::waits_for_strategy() const {
  if (!has_strategy_step()) return false;
  const JobState now = state();
  return now.is_sealed && !is_over(now.phase);
}

bool ServedJob::needs_masks() const {
  const JobState now = state();
  if (!job().masking.is_on || !now.is_sealed || !now.failure.empty()) return false;
  return !has_strategy_step() || (strategy_.hook && strategy_.unmasked_version != now.version);
}

bool ServedJob::is_ready_for_strategy() const {
  return strategy_.hook && waits_for_strategy() && state().failure.empty() && !needs_masks() &&
         !is_stopped_by_damage();
}

Status ServedJob::tick_with_strategy(const Transaction& transaction, Time now,
                                     const std::vector<int64_t>* masks) {
  if (masks != nullptr) {
    strategy_.masks = *masks;
    strategy_.unmasked_version = state().version;
    RP_TRY(handle(transaction, Control::kStart, now));
  }
  if (waits_for_strategy()) return {};
  RP_TRY(handle(transaction, Tick{.may_close = false}, now));
  if (coordinator_.can_close(state(), now))
    store_.seal_round(transaction, now, privacy() ? to_hex(fresh_key()) : "");
  return {};
}

Result<Tick> ServedJob::tick_for_sealed_round(const ServerHook& step) const {
  Tick event{.step = &step};
  if (privacy()) event.secrets.noise_seed = RP_TRY(key_from_hex(store_.sealed_noise_seed()));
  if (job().masking.is_on) event.secrets.masks = &strategy_.masks;
  return event;
}

Result<std::optional<RoundCopy>> ServedJob::copy_sealed_round(const Transaction& /*transaction*/, Time now) {
  RP_TRY(check_can_go_on());
  std::optional<RoundCopy> copy;
  const ServerHook take_copy = [&](ServerRound& round) -> Status {
    copy = {round.totals, round.counts, round.scale, std::move(round.weights), std::move(round.kept)};
    return Error{ErrorKind::kCancelled, "this decision is dropped"};
  };
  coordinator_.decide(store_, RP_TRY(tick_for_sealed_round(take_copy)), now);
  if (const std::optional<Error>& failure = database_.failure()) return *failure;
  return copy;
}

Status ServedJob::close_sealed_round(const Transaction& transaction, Time now, const ServerHook& step) {
  // The time since the seal counts neither against open tasks nor as a wait for updates.
  outages_.skip_since(transaction, store_.sealed_at(), now);
  RP_TRY(handle(transaction, Control::kStart, now));
  const Reply reply = RP_TRY(handle(transaction, RP_TRY(tick_for_sealed_round(step)), now));
  if (reply.verdict == Verdict::kAdvanced) strategy_ = {.hook = std::move(strategy_.hook)};
  return {};
}

}  // namespace redpoll
