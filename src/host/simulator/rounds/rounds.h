// Computes the updates that a round's timeline asks for, and closes the round with their sum.
#pragma once

#include <memory>

#include "host/simulator/devices/components.h"
#include "host/simulator/devices/own_tensors.h"
#include "host/simulator/rounds/timeline.h"
#include "host/simulator/rounds/workers.h"

namespace redpoll {

/// What the devices keep from task to task.
struct DeviceStates {
  /// `folder` is the run's, or else empty.
  DeviceStates(const Setup& setup, std::string folder)
      : own(std::make_shared<OwnTensors>(setup.job.simulation.state_memory, std::move(folder))) {
    if (runs_components(setup)) components.emplace(setup);
  }

  std::shared_ptr<OwnTensors> own;  // the run's result may share it
  std::optional<DeviceComponents> components;
};

/// What a device of the set-up's fleet is asked to do with a version. The caller adds the examples that it
/// needs.
DeviceTask task_for(const Setup& setup, TaskKey key, std::shared_ptr<const NamedTensors> weights,
                    std::shared_ptr<const NamedTensors> own);

struct RoundOutcome {
  RoundPlan plan;
  std::optional<double> loss;  // the mean over its updates, by their examples; none under privacy
  int64_t bytes_up = 0;
  UpdateSum sum_without_canaries;  // only in an audit
};

/// A round that cannot close is an error, which says why. After any error, the timeline and the devices' own
/// tensors are as they were. `keeps_updates` turns true once the strategy has asked for single updates.
Result<RoundOutcome> run_round(const Setup& setup, Workers& workers, Timeline& timeline,
                               DeviceStates& devices, bool& keeps_updates);

}  // namespace redpoll
