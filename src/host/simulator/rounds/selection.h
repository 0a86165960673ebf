// A round whose devices a strategy selects.
#pragma once

#include "host/simulator/rounds/timeline.h"

namespace redpoll {

/// Asks the strategy, and invites those devices to the next round. Gives the state that it has left, which
/// counts only if that round closes.
Result<NamedTensors> invite_devices(const Setup& setup, Timeline& timeline);

}  // namespace redpoll
