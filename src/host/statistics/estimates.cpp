#include "host/statistics/estimates.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "host/job/statistics_rules.h"

namespace redpoll {
namespace {

// The intervals of ratios are those of their first-order terms, which hold once the divisor is this many of
// its own standard deviations.
constexpr double kClearDeviations = 4;

Estimate within(NoisySum estimate, double least, double most) {
  const double error = kIntervalReach * std::sqrt(estimate.variance);
  return {std::clamp(estimate.value, least, most), std::clamp(estimate.value - error, least, most),
          std::clamp(estimate.value + error, least, most)};
}

// For each edge of a bin, by how much what lies before it exceeds that share of all. Without noise it rises,
// and passes 0 at the quantile.
std::vector<NoisySum> excess_at_edges(std::span<const NoisySum> histogram, double share) {
  const NoisySum all = std::accumulate(histogram.begin(), histogram.end(), NoisySum());
  std::vector<NoisySum> excess;
  NoisySum before;
  for (const NoisySum& bin : histogram.first(histogram.size() - 1)) {
    before = before + bin;
    const double variance_after = std::max(0.0, all.variance - before.variance);
    excess.push_back({before.value - share * all.value,
                      (1 - share) * (1 - share) * before.variance + share * share * variance_after});
  }
  return excess;
}

}  // namespace

bool NoisySum::is_clear() const { return value > kClearDeviations * std::sqrt(variance); }

Estimate estimate_count(NoisySum count) { return within(count, 0, INFINITY); }

std::optional<Estimate> estimate_mean(NoisySum sum, NoisySum count, double least) {
  if (!count.is_clear()) return std::nullopt;
  const double mean = sum.value / count.value;
  return within({mean, (sum.variance + mean * mean * count.variance) / (count.value * count.value)}, least,
                1);
}

std::optional<Estimate> estimate_variance(NoisySum values, NoisySum squares, NoisySum count) {
  if (!count.is_clear()) return std::nullopt;
  const double mean = values.value / count.value;
  const double mean_square = squares.value / count.value;
  const double by_count = 2 * mean * mean - mean_square / 2;
  const double variance =
      squares.variance / 4 + 4 * mean * mean * values.variance + by_count * by_count * count.variance;
  return within({(mean_square + 1) / 2 - mean * mean, variance / (count.value * count.value)}, 0, 1);
}

Estimate estimate_quantile(std::span<const NoisySum> histogram, double share) {
  const std::vector<NoisySum> excess = excess_at_edges(histogram, share);
  const size_t bins = excess.size() - 1;
  // Rounding must not decide an edge that the quantile lies just on.
  const double slack = 1e-6 * std::abs(excess.back().value - excess.front().value);
  const auto is_sure = [&](size_t edge, double sign) {
    return sign * excess[edge].value > kIntervalReach * std::sqrt(excess[edge].variance) + slack;
  };
  size_t low = 0;
  while (low < bins && is_sure(low + 1, -1)) ++low;
  size_t high = bins;
  while (high > low && is_sure(high - 1, 1)) --high;

  // Noise may make the excess pass 0 several times, so the value is the length over which it is negative.
  auto place = static_cast<double>(low);
  for (size_t edge = low; edge < high; ++edge) {
    const auto [least, most] = std::minmax(excess[edge].value, excess[edge + 1].value);
    place += most < 0 ? 1 : least >= 0 ? 0 : -least / (most - least);
  }
  return Estimate{place, static_cast<double>(low), static_cast<double>(high)}.scaled(
      2 / static_cast<double>(bins), -1);
}

}  // namespace redpoll
