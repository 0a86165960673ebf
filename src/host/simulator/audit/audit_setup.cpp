// How many canaries a job has places for, and what they send.
#include <algorithm>
#include <cmath>

#include "host/simulator/audit/audit.h"
#include "host/simulator/devices/components.h"

namespace redpoll {
namespace {

constexpr int64_t kDefaultCanaries = 1000;
constexpr size_t kMinAuditedNumbers = 1000;
constexpr int64_t kMaxAuditedRounds = 4096;
// In clip norms, so that a missing clip shows.
constexpr double kCanaryNorm = 100;

// Measuring the correlation of the rounds costs the scores a share rounds / width of their squares.
Status check_audit_size(const Setup& setup) {
  const size_t needed = std::max(kMinAuditedNumbers, 4 * static_cast<size_t>(setup.rounds()));
  if (setup.layout.differences >= needed) return {};
  return invalid("the model has too few parameters for an audit: it trains ", setup.layout.differences,
                 ", but canaries need ", needed, " to be told apart (", kMinAuditedNumbers,
                 ", and 4 for each round)");
}

// Half of a round. Canaries are always clipped, so under adaptive clipping they must stay well below the
// share that is meant to be, or the norm would grow without end.
double places_in_round(const Job& job) {
  const double share =
      job.privacy.clipping == Clipping::kAdaptive ? (1 - job.privacy.clip_quantile) / 4 : 0.5;
  return share * static_cast<double>(job.federation.updates_per_round);
}

double signal_in(const PrivacyPlan& claim) {
  const Mechanism mechanism = claim.mechanisms_after(claim.rounds).front();
  return (claim.sampling_rate > 0 ? 1 : std::sqrt(mechanism.times)) / mechanism.noise_multiplier;
}

// To each canary, the others in its round are more noise. So many add 1/16 to the variance that is claimed.
double places_in_width(const AuditSetup& prepared) {
  return static_cast<double>(prepared.directions->width()) / std::pow(4 * prepared.claimed_signal, 2);
}

// How many canaries can share the places of one round, and each take part about as often as the limits allow.
int64_t canaries_for(double places, const PrivacyPlan& claim) {
  if (claim.sampling_rate > 0) return static_cast<int64_t>(places / claim.sampling_rate);
  const int64_t separation = std::min(claim.limits.separation, claim.rounds);
  const int64_t relays = std::max<int64_t>(1, claim.rounds / (separation * claim.limits.max_rounds));
  return static_cast<int64_t>(places) * separation * relays;
}

Result<Canaries> place_canaries(const AuditSetup& prepared, int64_t asked) {
  const double in_round = places_in_round(prepared.setup.job);
  const double places = std::min(in_round, places_in_width(prepared));
  const int64_t most = canaries_for(places, prepared.claim);
  if (const int64_t needed = std::max(asked, kMinCanaries); most < needed) {
    return invalid("the job has places for only ", most, " canaries, but the audit needs ", needed, ". ",
                   places < in_round
                       ? "More would drown each other, as the model has too few parameters for so large an "
                         "epsilon"
                       : "Larger rounds have more, and so do fewer participations");
  }
  return Canaries{.count = asked > 0 ? asked : std::min(kDefaultCanaries, most),
                  .per_round = static_cast<int64_t>(places)};
}

}  // namespace

Result<AuditSetup> set_up_audit(const Job& job, InMemory given, int64_t canaries) {
  RP_CHECK(canaries == 0 || (canaries >= kMinCanaries && canaries <= kMaxCanaries));
  if (!job.privacy.is_on) return invalid("the job has no [privacy], and so no claim to audit");
  if (job.statistics.is_on) return invalid("a job with [statistics] trains no model to audit");
  if (job.simulation.baseline != Baseline::kNone)
    return invalid(job.location_of("simulation.baseline"), " trains without [privacy], and so has no claim");
  if (job.federation.rounds > kMaxAuditedRounds) {
    return invalid(job.location_of("federation.rounds"), " is ", job.federation.rounds,
                   ", but an audit holds at most ", kMaxAuditedRounds, " rounds");
  }
  AuditSetup prepared{.setup = RP_TRY(set_up(job, std::move(given), FleetNeed::kRequired))};
  Setup& setup = prepared.setup;
  RP_TRY(check_can_assemble(setup));
  RP_TRY(check_audit_size(setup));
  prepared.claim = setup.aggregation.privacy.value();
  prepared.claim.earlier.clear();
  prepared.claimed_signal = signal_in(prepared.claim);
  prepared.directions = std::make_shared<const CanaryDirections>(
      setup.layout.differences, RandomKey(static_cast<uint64_t>(job.seed)).with("canaries"));

  setup.canaries = RP_TRY(place_canaries(prepared, canaries));
  setup.canaries.update_of = [directions = prepared.directions, stated = job.privacy.clip_norm](
                                 int64_t canary, double clip_norm) {
    return Update{.differences = directions->unfolded(canary, kCanaryNorm * std::max(stated, clip_norm)),
                  .examples = kMaxExamples};
  };
  setup.fleet.id_of = [id_of = setup.fleet.id_of, size = setup.fleet.size](int64_t index) {
    return index < size ? id_of(index) : text("redpoll.canary-", index - size);
  };
  return prepared;
}

}  // namespace redpoll
