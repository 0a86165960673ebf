// A round whose devices a strategy selects.
#pragma once

#include "host/simulator/rounds/timeline.h"

namespace redpoll {

/// After a plan that cannot close, asks the strategy for more devices, and invites them. False if there are
/// no more, or it has been asked too often. `state` is the one that it has left in this round, if any, and
/// counts only if the round closes.
Result<bool> invite_devices(const Setup& setup, Timeline& timeline, std::optional<NamedTensors>& state);

}  // namespace redpoll
