// From a round's mean update to the next weights.
#pragma once

#include <vector>

#include "device/update/accumulator.h"
#include "host/job/job.h"

namespace redpoll {

/// What the server's optimiser remembers of each trainable number: all the first moments, and then any
/// second ones. Empty before the first round, and for plain SGD.
using Moments = std::vector<float>;

struct ServerStep {
  NamedTensors weights;
  Moments moments;
};

/// The mean difference is multiplied by `freshness` first. Buffers are averaged, whatever the optimiser.
ServerStep server_step(const FederationSettings& settings, const UpdateLayout& layout, NamedTensors weights,
                       Moments moments, const UpdateTotals& totals, double freshness);

}  // namespace redpoll
