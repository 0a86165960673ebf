// All devices' training examples in one place, for the central baseline.
#pragma once

#include "host/simulator/setup.h"

namespace redpoll {

/// Gives the examples of each round, for `Setup::pooled`. They come from one shuffled pass over the pool
/// after another, and are as many as a federated round trains on in the mean.
Result<Fleet::Source> pooled_rounds(const Setup& setup);

}  // namespace redpoll
