#include "host/privacy/accountant.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "host/privacy/loss_distribution.h"

namespace redpoll {
namespace {

// The logarithm of the standard normal's upper tail, also where that underflows.
double log_tail(double x) {
  constexpr double kFar = 30;
  if (x < kFar) return std::log(normal_tail(x));
  // Slightly too low, which is the safe side where it is subtracted.
  return -x * x / 2 - std::log(x * std::sqrt(2 * M_PI)) + std::log1p(-1 / (x * x));
}

// The analytic Gaussian mechanism, solved by bisection. `mu` is the sensitivity divided by the noise.
double gaussian_epsilon(double mu, double delta) {
  const auto is_enough = [&](double epsilon) {
    return normal_tail(epsilon / mu - mu / 2) - std::exp(epsilon + log_tail(epsilon / mu + mu / 2)) <= delta;
  };
  if (mu == 0 || is_enough(0)) return 0;
  double low = 0;
  double high = mu * (mu / 2 + std::sqrt(2 * std::log(1 / delta)));
  for (int i = 0; i < 60; ++i) (is_enough((low + high) / 2) ? high : low) = (low + high) / 2;
  return high;
}

}  // namespace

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
