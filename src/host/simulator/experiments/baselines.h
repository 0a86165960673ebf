// The two baselines, as runs of the ordinary simulator. Central is one task a round, on the pooled data.
// Alone is a fleet of a few devices, each of which keeps a model of its own and sends zeros.
#pragma once

#include "host/setup/custom_scoring.h"
#include "host/simulator/rounds/rounds.h"

namespace redpoll {

/// `set_up` for a simulation, which may be a baseline.
Result<Setup> set_up_run(const Job& job, InMemory given);

/// The weights that a run ends with: the latest version's, or the first device's if devices train alone.
Result<std::shared_ptr<const NamedTensors>> resulting_weights(const Setup& setup, const Timeline& timeline,
                                                              DeviceStates& devices);

/// The mean over the devices that train alone, of each one's score on the evaluation data. `custom` gets the
/// means of `metrics`.
Result<Score> score_alone(const Setup& setup, Workers& workers, const Timeline& timeline,
                          DeviceStates& devices, const CustomMetrics& metrics, CustomScores& custom);

}  // namespace redpoll
