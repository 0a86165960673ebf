// Computes the updates that a round's timeline asks for, and closes the round with their sum.
#pragma once

#include <map>
#include <memory>

#include "host/simulator/devices/components.h"
#include "host/simulator/rounds/timeline.h"
#include "host/simulator/rounds/workers.h"

namespace redpoll {

/// The tensors that stay on each device that has had an update accepted, by the device's index: all of its
/// private layers, and what its algorithm keeps.
using OwnTensors = std::map<int64_t, std::shared_ptr<const NamedTensors>>;

/// What the devices keep from task to task.
struct DeviceStates {
  explicit DeviceStates(const Setup& setup) {
    if (runs_components(setup)) components.emplace(setup);
  }

  /// Null if the device has none yet.
  std::shared_ptr<const NamedTensors> own_of(int64_t device) const {
    const auto found = own.find(device);
    return found != own.end() ? found->second : nullptr;
  }

  OwnTensors own;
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
};

/// A round that cannot close is an error, which says why. After any error, the timeline and the devices' own
/// tensors are as they were. `keeps_updates` turns true once the strategy has asked for single updates.
Result<RoundOutcome> run_round(const Setup& setup, Workers& workers, Timeline& timeline,
                               DeviceStates& devices, bool& keeps_updates);

}  // namespace redpoll
