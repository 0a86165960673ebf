#include "host/job/baseline_job.h"

#include <algorithm>

#include "host/job/algorithm_rules.h"
#include "host/job/job_rules.h"

namespace redpoll {
namespace {

bool is_about_federating(const Job& job, const std::string& key) {
  if (key == "federation.rounds" || key == "federation.updates_per_round") return false;
  // It is the default size of a round, and may raise the default size of the fleet.
  if (key == "federation.concurrency")
    return job.has("federation.updates_per_round") && job.has("simulation.devices");
  return std::ranges::any_of(
      std::array{"private", "federation.", "strategy.", "privacy.", "masking.", "compression.", "robustness.",
                 "devices.", "flare.", "simulation.fleet", "simulation.trace", "simulation.fault",
                 "local.proximal_mu", "local.ditto_lambda", "evaluation.max_"},
      [&](const char* start) { return key.starts_with(start); });
}

// Whether the devices together hold each example once, and no device is looked at by itself.
bool pools_whole_data(const Job& job) {
  const SimulationSettings& simulation = job.simulation;
  return simulation.baseline == Baseline::kCentral &&
         (simulation.split == SplitKind::kDirichlet || simulation.split == SplitKind::kSizes) &&
         !simulation.examples_per_device && simulation.held_out.value_or(0) == 0 &&
         job.evaluation.devices == 0;
}

}  // namespace

Result<Job> unfederated(const Job& job) {
  if (has_own_trainer(job)) {
    return invalid(job.location_of(job.has("devices.executors") ? "devices.executors" : "devices.components"),
                   " would train in place of [local], which is all that a baseline can train by");
  }
  Job whole = job;
  Job plain{.format = job.format, .name = job.name, .source = job.source};
  const OptionList given = options_of(whole);
  const OptionList kept = options_of(plain);
  for (size_t i = 0; i < kept.size(); ++i) {
    const std::string& key = kept[i].name;
    if (!job.has(key) || is_about_federating(job, key)) continue;
    RP_TRY(set_field(kept[i].field, field_value(given[i].field)));
    plain.origins[key] = job.origins.at(key);
  }
  plain.simulation.split = job.simulation.split;
  RP_TRY(settle(plain));
  return plain;
}

Result<Job> as_simulated(const Job& job) {
  if (job.simulation.baseline == Baseline::kNone) return job;
  Job plain = RP_TRY(unfederated(job));
  plain.robustness.outliers = Outliers::kAccept;
  plain.origins["robustness.outliers"] = job.origins.at("simulation.baseline");
  if (pools_whole_data(job)) {
    plain.simulation.split = SplitKind::kIid;
    plain.simulation.alpha = SimulationSettings().alpha;
    plain.origins.erase("simulation.alpha");
  }
  return plain;
}

int64_t baseline_tasks(const Job& job) {
  if (job.simulation.baseline == Baseline::kCentral) return 1;
  return std::min(job.federation.updates_per_round, kMaxAlone);
}

}  // namespace redpoll
