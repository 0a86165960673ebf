// The mean of the losses that a round's devices report. The largest is left out if it is far beyond the
// others, so that one device cannot decide the mean.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

namespace redpoll {

/// Whether a device's claim of a loss or an error is too far beyond the largest of the others' to be
/// believed.
inline bool is_far_beyond(double claim, double runner_up) {
  constexpr double kSlack = 10;
  return std::fabs(claim) > 1 + kSlack * std::fabs(runner_up);
}

/// Holds a round's largest loss apart from the sum of the others, until all of those are known.
struct LargestLoss {
  int64_t examples = 0;
  double loss = 0;
  double runner_up = 0;

  /// `tally` has `examples` and their `loss_sum`.
  void add(int64_t new_examples, double new_loss, auto& tally) {
    // Held to a float's range, so that the sum stays finite.
    constexpr double kLimit = std::numeric_limits<float>::max();
    new_loss = std::clamp(new_loss, -kLimit, kLimit);
    if (examples == 0 || std::fabs(new_loss) > std::fabs(loss)) {
      std::swap(examples, new_examples);
      std::swap(loss, new_loss);
    }
    runner_up = std::max(runner_up, std::fabs(new_loss));
    tally.examples += new_examples;
    tally.loss_sum += new_loss * static_cast<double>(new_examples);
  }

  /// Adds the largest to the tally, unless it is far beyond the others.
  void settle(auto& tally) const {
    if (tally.examples > 0 && is_far_beyond(loss, runner_up)) return;
    tally.examples += examples;
    tally.loss_sum += loss * static_cast<double>(examples);
  }

  bool operator==(const LargestLoss&) const = default;
};

}  // namespace redpoll
