#include "host/simulator/audit/audit.h"

#include <algorithm>

#include "host/simulator/devices/cost.h"
#include "host/simulator/rounds/rounds.h"
#include "host/simulator/rounds/secrets.h"

namespace redpoll {
namespace {

// What an attacker gets to see of a run.
struct Observations {
  // Their noisy sums, which are all that the versions are made of. The claim holds against someone who knows
  // all other devices' data, so their updates are taken out.
  Releases rounds;
  Releases final_change;              // one, from the first model to the last
  std::vector<Appearances> canaries;  // among the rounds
};

std::vector<double> trained_numbers(const NamedTensors& weights, const UpdateLayout& layout) {
  std::vector<double> numbers;
  for (size_t i = 0; i < layout.parts.size(); ++i) {
    if (layout.parts[i].kind != PartKind::kDifference) continue;
    const Tensor floats(weights[i].tensor.view(), DType::kFloat32);
    std::ranges::copy(floats.as<float>(), std::back_inserter(numbers));
  }
  return numbers;
}

// Has the server's step note each noisy sum that it is given.
void record_rounds(Algorithm& algorithm, const CanaryDirections& directions, Releases& rounds) {
  algorithm.server_step = [&directions, &rounds, step = algorithm.server_step](ServerRound& round) {
    rounds.push_back(directions.folded(round.totals.differences));
    return step(round);
  };
}

Status note_canaries(const Setup& setup, const RoundPlan& plan, Observations& seen) {
  for (const Changes::Notice& notice : plan.notices) {
    if (notice.event == kSpoiledRound) return invalid("the audit needs every round, but ", notice.detail);
  }
  for (const Contribution& update : plan.updates) {
    if (!setup.is_canary(update.key.device)) continue;
    seen.canaries[static_cast<size_t>(update.key.device - setup.fleet.size)].push_back(seen.rounds.size() -
                                                                                       1);
  }
  return {};
}

Result<Observations> observe(Setup& setup, const CanaryDirections& directions, const AuditOptions& options) {
  Observations seen{.canaries = std::vector<Appearances>(static_cast<size_t>(setup.canaries.count))};
  record_rounds(setup.aggregation.algorithm, directions, seen.rounds);
  if (has_secret_noise(setup.job)) setup.shared_secret = fresh_key();
  Ranks alone;
  const int threads = options.threads > 0 ? options.threads : RP_TRY(alone.own_processors());
  Workers workers =
      RP_TRY(Workers::create(setup.model, std::move(*setup.runner), threads, options.cancelled, alone));
  Timeline timeline(setup, RP_TRY(flops_per_example(setup)));
  DeviceStates devices(setup, "");
  const std::vector<double> first = trained_numbers(*timeline.store().weights(), setup.layout);

  bool keeps_updates = false;
  for (int64_t round = 1; round <= setup.rounds(); ++round) {
    const RoundOutcome outcome = RP_TRY(run_round(setup, workers, timeline, devices, keeps_updates));
    RP_TRY(note_canaries(setup, outcome.plan, seen));
    remove_known(seen.rounds.back(), directions.folded(totals_of(outcome.sum_without_canaries).differences));
    ratchet_secret(setup, round);
    if (options.on_round) options.on_round(round);
  }
  std::vector<double> change = trained_numbers(*timeline.store().weights(), setup.layout);
  std::ranges::transform(change, first, change.begin(), std::minus());
  seen.final_change = {directions.folded(change)};
  return seen;
}

// Under Poisson sampling, a canary that was never drawn counts too, since nobody may know that.
Result<Evidence> attack_final_model(const Observations& seen, const AuditSetup& prepared) {
  std::vector<Appearances> canaries(seen.canaries.size());
  for (size_t i = 0; i < canaries.size(); ++i) {
    if (prepared.claim.sampling_rate > 0 || !seen.canaries[i].empty()) canaries[i] = {0};
  }
  return mean_evidence(RP_TRY(canary_scores(seen.final_change, canaries, *prepared.directions)), canaries);
}

Result<Evidence> attack_all_versions(const Observations& seen, const AuditSetup& prepared,
                                     const AuditOptions& options) {
  const std::vector<double> scores =
      RP_TRY(canary_scores(seen.rounds, seen.canaries, *prepared.directions, options.cancelled));
  return prepared.claim.sampling_rate > 0 ? sampled_evidence(scores, seen.canaries, std::ssize(seen.rounds))
                                          : mean_evidence(scores, seen.canaries);
}

}  // namespace

Result<Audit> run_audit(AuditSetup prepared, const AuditOptions& options) {
  Setup& setup = prepared.setup;
  const Observations seen = RP_TRY(observe(setup, *prepared.directions, options));
  Audit audit{.name = setup.job.name,
              .claim = prepared.claim.epsilon_after(setup.rounds()),
              .delta = prepared.claim.settings.delta,
              .rounds = setup.rounds(),
              .warnings = setup.warnings};
  for (const Appearances& rounds : seen.canaries) {
    audit.canaries += rounds.empty() ? 0 : 1;
    audit.max_participations = std::max(audit.max_participations, std::ssize(rounds));
  }
  if (audit.canaries == 0) return invalid("no canary found a place in any round");

  Evidence of_all = RP_TRY(attack_all_versions(seen, prepared, options));
  audit.all_versions = leakage_of(of_all, audit.delta);
  audit.final_model = leakage_of(RP_TRY(attack_final_model(seen, prepared)), audit.delta);
  if (!audit.is_within_claim()) return audit;
  // A signal that is high by chance does not make the audit any stronger.
  of_all.signal = std::min(of_all.signal, prepared.claimed_signal);
  audit.margin = margin_of(of_all, audit.delta, audit.claim);
  constexpr double kWeakMargin = 3;
  if (!audit.margin || *audit.margin > kWeakMargin) {
    audit.warnings.emplace_back(
        "this audit is weak: it would have passed with canaries that stood out three times as much. More "
        "canaries make it stronger, and so do uploads that are compressed less");
  }
  return audit;
}

Tree summary_of(const Audit& audit) {
  const auto figures = [](const Leakage& leakage) {
    return Tree::Table{{"epsilon", leakage.epsilon}, {"lower_bound", leakage.lower_bound}};
  };
  return Tree::Table{{"name", audit.name},
                     {"within_claim", audit.is_within_claim()},
                     {"claim", audit.claim},
                     {"delta", audit.delta},
                     {"confidence", kAuditConfidence},
                     {"final_model", figures(audit.final_model)},
                     {"all_versions", figures(audit.all_versions)},
                     {"margin", audit.margin},
                     {"rounds", audit.rounds},
                     {"canaries", audit.canaries},
                     {"max_participations", audit.max_participations},
                     {"warnings", audit.warnings}};
}

}  // namespace redpoll
