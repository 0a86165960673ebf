// Devices that misbehave, for trying a job's robustness.
#pragma once

#include "host/simulator/setup.h"

namespace redpoll {

/// Whether the device is among the job's `simulation.faulty`, which stay the same throughout a run.
bool is_faulty(const Job& job, int64_t device);

/// If the job's fault is flipped labels, gives its faulty devices the last class for the first, and so on.
Status flip_faulty_labels(Setup& setup);

/// Scales the update's differences or replaces them with noise, if that is the job's fault.
void corrupt(Update& update, const SimulationSettings& settings, RandomKey key);

}  // namespace redpoll
