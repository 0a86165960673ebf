// Privacy accounting: the epsilon of a list of mechanisms, where neighbouring data sets differ by one device.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

namespace redpoll {

/// The Gaussian mechanism on a Poisson sample, applied `times` times. Its standard deviation is
/// `noise_multiplier` times the sensitivity.
struct Mechanism {
  double noise_multiplier = 1;
  double sampling_rate = 1;
  double times = 1;  // whole under sampling; without it, any squared sensitivity
  /// The job that released it. Of two with the same source, the one with more `times` includes the other.
  std::string source;
};

/// The epsilon of their composition; never too low. It is exact without sampling (Balle and Wang, 2018), and
/// otherwise from their privacy loss distributions. Infinite if none is found for so small a delta.
double epsilon_of(std::span<const Mechanism> mechanisms, double delta);

/// The least noise multiplier, to within 0.1%, at which the decreasing function `epsilon_at` is at most
/// `epsilon`. Infinite if there is none.
double least_noise(const std::function<double(double)>& epsilon_at, double epsilon);

}  // namespace redpoll
