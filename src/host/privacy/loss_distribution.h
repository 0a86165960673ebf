// Privacy loss distributions on a grid, made by "connecting the dots" (Doroshenko et al., 2022) and composed
// by the fast Fourier transform (Koskela, Jälkö and Honkela, 2020). Each approximation errs towards more
// loss.
#pragma once

#include "host/privacy/accountant.h"

namespace redpoll {

/// Which data set the output is compared with: that without the device, or that with it.
enum class Neighbour : uint8_t { kWithout, kWith };

/// The epsilon of the mechanisms' composition, against one of the two neighbours.
double composed_epsilon(std::span<const Mechanism> mechanisms, Neighbour neighbour, double delta);

}  // namespace redpoll
