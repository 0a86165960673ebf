// A fast sampler of the discrete Gaussian, for a wide one. As in Ducas et al., "Lattice Signatures and
// Bimodal Gaussians" (2013), a table gives one of many narrow strips, a point in the strip is uniform, and
// rejection corrects for the slope within it.
//
// The rejection is exact. The table has 128 bits, so a sample's distribution is within 2^-90 of the true one
// in total variation.
#pragma once

#include "host/privacy/noise.h"

namespace redpoll {

constexpr int64_t kStripsPerDeviation = 64;

/// Fills `samples`, at a standard deviation of `kStripsPerDeviation` times `strip_width`, which must not be
/// above `kMaxDeviation`.
void sample_wide_gaussian(std::span<int64_t> samples, int64_t strip_width, SecretRandom& random);

/// The chance that a proposal is in this strip or an earlier one, in units of 2^-128; for tests.
Wide cumulative_chance_of_strip(size_t strip);

}  // namespace redpoll
