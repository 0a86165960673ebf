#include "host/simulator/audit/leakage.h"

#include <algorithm>
#include <cmath>

#include "host/privacy/accountant.h"

namespace redpoll {
namespace {

// A normal number passes this with a chance of 3.2e-5, and an audit has at most three bounds.
constexpr double kBoundErrors = 4;

double epsilon_of_signal(double signal, double rate, int64_t rounds, double delta) {
  if (signal <= 0 || rate <= 0) return 0;
  const Mechanism mechanism{
      .noise_multiplier = 1 / signal, .sampling_rate = rate, .times = static_cast<double>(rounds)};
  return epsilon_of({&mechanism, 1}, delta);
}

double lower_bound_at(double signal, const Evidence& evidence, double delta) {
  return epsilon_of_signal(signal - kBoundErrors * evidence.error, evidence.least_rate, evidence.rounds,
                           delta);
}

}  // namespace

Evidence mean_evidence(std::span<const double> scores, std::span<const Appearances> canaries) {
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    if (canaries[i].empty()) continue;
    sum += scores[i];
    ++count;
  }
  return {.signal = sum / count, .error = 1 / std::sqrt(count)};
}

// After n participations, the mean of a score is √n times the signal. This is the least-squares fit.
Evidence sampled_evidence(std::span<const double> scores, std::span<const Appearances> canaries,
                          int64_t rounds) {
  double sum = 0;
  double count = 0;
  for (size_t i = 0; i < scores.size(); ++i) {
    const auto times = static_cast<double>(canaries[i].size());
    sum += std::sqrt(times) * scores[i];
    count += times;
  }
  const auto chances = static_cast<double>(rounds * std::ssize(canaries));
  // The root of a count of rare events has a standard error of a half, and that of common ones less.
  const double least_root = std::max(0.0, std::sqrt(count) - kBoundErrors / 2);
  return {.signal = sum / count,
          .error = 1 / std::sqrt(count),
          .rounds = rounds,
          .rate = count / chances,
          .least_rate = least_root * least_root / chances};
}

Leakage leakage_of(const Evidence& evidence, double delta) {
  return {.epsilon = epsilon_of_signal(evidence.signal, evidence.rate, evidence.rounds, delta),
          .lower_bound = lower_bound_at(evidence.signal, evidence, delta)};
}

std::optional<double> margin_of(const Evidence& evidence, double delta, double claim) {
  constexpr double kMaxMargin = 10;
  const auto bound_with_noise = [&](double share) {
    return lower_bound_at(evidence.signal / share, evidence, delta);
  };
  if (bound_with_noise(1) > claim) return std::nullopt;
  const double margin = 1 / least_noise(bound_with_noise, claim);
  return margin <= kMaxMargin ? std::optional(margin) : std::nullopt;
}

}  // namespace redpoll
