// Estimates from noisy sums, with 95% intervals for the noise.
#pragma once

#include <optional>
#include <span>

namespace redpoll {

/// A sum over examples, with Gaussian noise of this variance that is independent of the others'.
struct NoisySum {
  double value = 0;
  double variance = 0;

  NoisySum operator+(NoisySum other) const { return {value + other.value, variance + other.variance}; }
  NoisySum operator-(NoisySum other) const { return {value - other.value, variance + other.variance}; }
  /// Whether it is far enough above 0 to divide by.
  bool is_clear() const;
};

struct Estimate {
  double value = 0;
  double low = 0;
  double high = 0;

  /// Each of the three as `offset + factor * number`, for a factor above 0.
  Estimate scaled(double factor, double offset = 0) const {
    return {offset + factor * value, offset + factor * low, offset + factor * high};
  }
};

/// Never below 0.
Estimate estimate_count(NoisySum count);

/// `sum / count`, kept from `least` to 1. Nothing unless the count is clear.
std::optional<Estimate> estimate_mean(NoisySum sum, NoisySum count, double least);

/// Of numbers x from -1 to 1, from the sums of x and of 2x^2 - 1.
std::optional<Estimate> estimate_variance(NoisySum values, NoisySum squares, NoisySum count);

/// From -1 to 1, for a histogram that starts with what is below that and ends with what is above. The value
/// takes each bin to be evenly filled, and the interval assumes nothing of the kind.
Estimate estimate_quantile(std::span<const NoisySum> histogram, double share);

}  // namespace redpoll
