#include "host/privacy/accountant.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "device/update/guarantee.h"
#include "host/privacy/loss_distribution.h"

namespace redpoll {

double epsilon_of(std::span<const Mechanism> mechanisms, double delta) {
  double mu_squared = 0;
  std::vector<Mechanism> sampled;
  for (const Mechanism& one : mechanisms) {
    if (one.sampling_rate >= 1) {
      mu_squared += one.times / (one.noise_multiplier * one.noise_multiplier);
    } else if (one.times > 0) {
      sampled.push_back(one);
    }
  }
  if (sampled.empty()) return gaussian_epsilon(std::sqrt(mu_squared), delta);
  if (mu_squared > 0) sampled.push_back({1 / std::sqrt(mu_squared)});
  return std::max(composed_epsilon(sampled, Neighbour::kWithout, delta),
                  composed_epsilon(sampled, Neighbour::kWith, delta));
}

double least_noise(const std::function<double(double)>& epsilon_at, double epsilon) {
  constexpr double kMinNoise = 0.05;
  constexpr double kMaxNoise = 1e6;
  double low = 1;
  double high = 1;
  while (epsilon_at(high) > epsilon) {
    if (high > kMaxNoise) return INFINITY;
    low = high;
    high *= 2;
  }
  while (low == high || (high <= 1 && low > kMinNoise && epsilon_at(low) <= epsilon)) {
    high = low;
    low /= 1.5;
  }
  while (high > 1.001 * low) {
    const double middle = std::sqrt(low * high);
    (epsilon_at(middle) <= epsilon ? high : low) = middle;
  }
  return high;
}

}  // namespace redpoll
