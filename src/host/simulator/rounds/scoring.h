// A version's scores: on the job's evaluation data, and on the held-out examples of simulated devices. Both
// have the same bits on any number of threads and ranks.
#pragma once

#include "host/job/scores.h"
#include "host/setup/custom_scoring.h"
#include "host/simulator/rounds/rounds.h"

namespace redpoll {

/// As the server scores it, without any device's components.
Result<Score> score_on_evaluation_data(const Setup& setup, Workers& workers, const Timeline& timeline);
/// The same for a task's weights.
Result<Score> score_weights(const Setup& setup, Workers& workers, const Task& task);

/// On the same data, right after one of those has given the workers the weights. Only for one
/// rank.
Result<CustomScores> score_custom(const Setup& setup, Workers& workers, const CustomMetrics& metrics);

/// Of the task's weights on its held-out examples. It is empty if the device has none, or declines.
Result<Score> score_on_device(const Setup& setup, Worker& worker, const DeviceTask& task,
                              DeviceStates& devices);

/// By `evaluation.devices` devices that are drawn afresh for each version, each with its own private tensors.
/// It takes no virtual time.
Result<ScoreSheet> score_on_devices(const Setup& setup, Workers& workers, const Timeline& timeline,
                                    DeviceStates& devices);

}  // namespace redpoll
