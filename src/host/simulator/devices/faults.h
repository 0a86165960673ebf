// Devices that misbehave, for trying a job's robustness.
#pragma once

#include "host/simulator/setup.h"

namespace redpoll {

/// The same devices throughout a run.
bool is_faulty(const Job& job, int64_t device);

/// If the job's fault is flipped labels, gives its faulty devices the last class for the first, and so on.
Status flip_faulty_labels(Setup& setup);

/// What a faulty device makes of its honest differences, if the fault lies there.
void spoil(Update& update, const SimulationSettings& settings, RandomKey key);

}  // namespace redpoll
