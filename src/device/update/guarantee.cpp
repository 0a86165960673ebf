#include "device/update/guarantee.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace redpoll {
namespace {

// The logarithm of the standard normal's upper tail, also where that underflows.
double log_tail(double x) {
  constexpr double kFar = 30;
  if (x < kFar) return std::log(normal_tail(x));
  // Slightly too low, which is the safe side where it is subtracted.
  return -x * x / 2 - std::log(x * std::sqrt(2 * std::numbers::pi)) + std::log1p(-1 / (x * x));
}

// An upper bound. A turn is in one node of each level, where it adds up with the others that the node spans.
// Our server's nodes are too short for two turns, but another's need not be.
double squared_sensitivity_in_tree(int64_t height, Participation limits) {
  double for_each_turn = 0;
  for (int64_t level = 0; level <= height; ++level)
    for_each_turn += static_cast<double>(max_participations_in(int64_t{1} << level, limits));
  return static_cast<double>(limits.max_rounds) * for_each_turn;
}

double squared_sensitivity_of_turns(const Guarantee& guarantee, int64_t turns) {
  const int64_t separation = guarantee.limits.separation;
  if (!guarantee.blt.is_on()) return squared_sensitivity_in_tree(guarantee.tree_height, {turns, separation});
  // No fewer rounds than the turns need, whatever a server says.
  const int64_t rounds = std::max({guarantee.rounds, guarantee.blt.block, (turns - 1) * separation + 1});
  return squared_sensitivity(guarantee.blt, rounds, {turns, separation});
}

}  // namespace

double normal_tail(double x) { return std::erfc(x / std::sqrt(2.0)) / 2; }

// The analytic Gaussian mechanism, solved by bisection.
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

Status check_mechanism(const Blt& blt, int64_t tree_height, Participation limits) {
  if (tree_height > (blt.is_on() ? 0 : kMaxTreeHeight) ||
      std::min(limits.max_rounds, limits.separation) < 1 ||
      std::max(limits.max_rounds, limits.separation) > kBillion)
    return invalid("the tree's height or the limits on participation are out of range");
  return check_blt(blt);
}

double rounding_share(const Blt& blt, size_t numbers) {
  // Each round takes less than one fine unit off a buffer, and that error then decays with the buffer.
  double error = 0;
  for (const int64_t decay : blt.decays)
    error += geometric_series(static_cast<double>(decay) / kBltOne, blt.block).sum;
  return error * std::sqrt(static_cast<double>(numbers) * static_cast<double>(blt.block)) /
         (static_cast<double>(kMaxDeviation) / 2);
}

double noise_multiplier_of(const MaskingTerms& terms, double sensitivity) {
  const auto deviation = static_cast<double>(terms.deviation);
  return std::sqrt(std::max(0.0, deviation * deviation - kSpareDeviation * kSpareDeviation)) /
         (sensitivity + deviation * rounding_share(terms.blt, static_cast<size_t>(terms.narrow)));
}

double noise_for_one_turn(const MaskingTerms& terms) {
  return noise_multiplier_of(terms, terms.sensitivity) /
         std::sqrt(squared_sensitivity_of_turns({.tree_height = terms.tree_height, .blt = terms.blt}, 1));
}

double cost_of(const Guarantee& guarantee, int64_t turns) {
  const double squares =
      squared_sensitivity_of_turns(guarantee, std::min(turns, guarantee.limits.max_rounds));
  return std::min(squares, guarantee.squared_sensitivity) /
         (guarantee.noise_multiplier * guarantee.noise_multiplier);
}

}  // namespace redpoll
