// From mechanisms to epsilon, where neighbouring data sets differ by one device.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace redpoll {

/// Gaussian noise of this multiple of the sensitivity, on a Poisson sample, so many times.
struct Mechanism {
  double noise_multiplier = 1;
  double sampling_rate = 1;
  int64_t times = 1;
  /// What released it. Of two with one source, the one with more `times` includes the other.
  std::string source;
};

/// Of all of them together; never too low. It is exact without sampling (Balle and Wang, 2018), and otherwise
/// from their privacy loss distributions. Infinite if none is found for so small a delta.
double epsilon_of(std::span<const Mechanism> mechanisms, double delta);

/// The least noise multiplier, to a thousandth of itself, at which a falling `epsilon_at` is at most
/// `epsilon`. Infinite if there is none.
double least_noise(const std::function<double(double)>& epsilon_at, double epsilon);

}  // namespace redpoll
