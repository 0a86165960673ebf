// An algorithm's step on the server, and the state that it keeps from round to round.
#pragma once

#include "base/bytes.h"
#include "device/algorithms/algorithm.h"

namespace redpoll {

/// As it is stored: the floats of `Algorithm::server_state` end to end, and then any `ServerRound::kept` as
/// safetensors. Empty before the first round.
using ServerState = Bytes;

struct ServerStep {
  NamedTensors weights;
  ServerState state;
};

struct RoundSums {
  const UpdateTotals& totals;
  double scale = 1;
  RoundCounts counts;
};

/// From one version and the sums of its round to the next version. `step` stands in for the algorithm's.
Result<ServerStep> take_server_step(const Algorithm& algorithm, const UpdateLayout& layout,
                                    ServerStep current, const RoundSums& sums,
                                    const ServerHook* step = nullptr);

/// Its `ServerRound::kept`.
Result<NamedTensors> kept_in(const ServerState& state, const Algorithm& algorithm,
                             const UpdateLayout& layout);

}  // namespace redpoll
