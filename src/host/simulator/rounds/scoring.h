// A version's scores on the held-out examples of simulated devices.
#pragma once

#include "host/job/scores.h"
#include "host/simulator/rounds/rounds.h"

namespace redpoll {

/// By `evaluation.devices` devices that are drawn afresh for each version, each with its own private tensors.
/// It takes no virtual time. Empty if the job asks none.
Result<std::optional<ScoreSheet>> score_on_devices(const Setup& setup, Workers& workers,
                                                   const Timeline& timeline, const OwnTensors& own);

}  // namespace redpoll
