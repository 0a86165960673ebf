#include "host/simulator/experiments/baselines.h"

#include <algorithm>
#include <cmath>

#include "host/job/baseline_job.h"
#include "host/simulator/experiments/pool.h"
#include "host/simulator/rounds/scoring.h"

namespace redpoll {
namespace {

bool has_only_finite(const NamedTensor& weight) {
  const Tensor numbers(weight.tensor.view(), DType::kFloat32);
  return std::ranges::all_of(numbers.as<float>(), [](float number) { return std::isfinite(number); });
}

Status train_alone(LocalTask& task) {
  const NamedTensors first = task.weights();
  RP_TRY(task.write(personal_weights(task.own)));
  RP_TRY(task.descend({}));
  task.own = task.weights();
  // A buffer may have been infinite from the start, as a running minimum is.
  for (size_t i = 0; i < first.size(); ++i) {
    if (!has_only_finite(task.own[i]) && has_only_finite(first[i])) task.loss = NAN;
    task.own[i].name.insert(0, kPersonalPrefix);
  }
  return task.write(first);
}

// Devices at random among those that have a batch to train on.
std::vector<int64_t> draw_cohort(const Setup& setup) {
  LazyShuffle order(setup.fleet.size, RandomKey(static_cast<uint64_t>(setup.job.seed)).with("alone"));
  std::vector<int64_t> cohort;
  while (order.remaining() > 0 && std::ssize(cohort) < baseline_tasks(setup.job)) {
    const int64_t device = order.next();
    if (batch_count(setup.fleet.data_of(device)->size(), setup.local.batching) > 0) cohort.push_back(device);
  }
  std::ranges::sort(cohort);
  return cohort;
}

void become_alone(Setup& setup) {
  static const Strategy kAlone{.train = train_alone};
  setup.strategy = &kAlone;
  setup.local.strategy = "alone";

  std::vector<DeviceData> cohort;
  std::vector<std::shared_ptr<const Dataset>> held_out;
  for (const int64_t device : draw_cohort(setup)) {
    cohort.push_back({setup.fleet.id_of(device), setup.fleet.data_of(device)});
    held_out.push_back(setup.fleet.held_out_of ? setup.fleet.held_out_of(device) : nullptr);
  }
  setup.job.simulation.devices = setup.fleet.size;  // for the report, as the fleet becomes the cohort
  const uint32_t partition_checksum = setup.fleet.partition_checksum;
  setup.fleet = listed_fleet(std::move(cohort)).value();
  setup.fleet.partition_checksum = partition_checksum;
  setup.fleet.held_out_of = [held_out](int64_t index) { return held_out[static_cast<size_t>(index)]; };
  if (std::ranges::any_of(held_out, [](const auto& examples) { return examples && examples->size() > 0; }))
    setup.job.evaluation.devices = std::max(setup.job.evaluation.devices, setup.fleet.size);
}

Status become_central(Setup& setup) {
  setup.pooled = RP_TRY(pooled_rounds(setup).within(setup.job.location_of("simulation.baseline")));
  setup.local.epochs = 1;
  setup.local.steps.reset();
  return {};
}

Result<std::shared_ptr<const NamedTensors>> weights_alone(const Timeline& timeline, DeviceStates& devices,
                                                          int64_t device) {
  const std::shared_ptr<const NamedTensors> own = RP_TRY(devices.own->of(device));
  return own ? std::make_shared<const NamedTensors>(personal_weights(*own)) : timeline.store().weights();
}

}  // namespace

Result<Setup> set_up_run(const Job& job, InMemory given) {
  if (job.simulation.baseline == Baseline::kNone) return set_up(job, std::move(given), FleetNeed::kRequired);
  if (given.app) return invalid(job.location_of("simulation.baseline"), " cannot run an app's components");
  given.strategy = nullptr;
  Setup setup = RP_TRY(set_up(RP_TRY(as_simulated(job)), std::move(given), FleetNeed::kRequired));
  if (job.privacy.is_on)
    setup.warnings.emplace_back(
        "a baseline trains without [privacy], so its model and scores are not private");
  if (job.simulation.baseline == Baseline::kAlone) {
    become_alone(setup);
  } else {
    RP_TRY(become_central(setup));
  }
  return setup;
}

Result<std::shared_ptr<const NamedTensors>> resulting_weights(const Setup& setup, const Timeline& timeline,
                                                              DeviceStates& devices) {
  return setup.job.simulation.baseline == Baseline::kAlone ? weights_alone(timeline, devices, 0)
                                                           : timeline.store().weights();
}

Result<Score> score_alone(const Setup& setup, Workers& workers, const Timeline& timeline,
                          DeviceStates& devices, const CustomMetrics& metrics, CustomScores& custom) {
  for (const std::string& name : setup.job.evaluation.metrics) custom.emplace_back(name, 0.0);
  // All are scored on the same examples, so the ratios of the sums are means too.
  Score mean;
  for (int64_t device = 0; device < setup.fleet.size; ++device) {
    const Task alone{.weights = RP_TRY(weights_alone(timeline, devices, device))};
    const Score one = RP_TRY(score_weights(setup, workers, alone));
    mean += one;
    const CustomScores own = RP_TRY(score_custom(setup, workers, metrics));
    for (size_t i = 0; i < own.size(); ++i) {
      const double share = own[i].second.number().value_or(NAN) / static_cast<double>(setup.fleet.size);
      custom[i].second = custom[i].second.number().value_or(NAN) + share;
    }
    for (const auto& [name, average] : kAverages) {
      if (const std::optional<double> value = one.condensed.*average) {
        mean.condensed.*average =
            (mean.condensed.*average).value_or(0) + *value / static_cast<double>(setup.fleet.size);
      }
    }
  }
  return mean;
}

}  // namespace redpoll
