// How well a model did on some examples.
#pragma once

#include <cstdint>
#include <optional>

namespace redpoll {

/// Sums, so that scores of parts add up to the score of the whole.
struct Score {
  int64_t examples = 0;
  int64_t loss_weight = 0;  // what the loss is a mean over: examples, or the labels that are not ignored
  double loss_sum = 0;
  int64_t labels = 0;  // that were compared with a predicted class; none if the model is no classifier
  int64_t correct = 0;

  double loss() const { return loss_sum / static_cast<double>(loss_weight); }
  std::optional<double> accuracy() const;
  /// Whether these could be the sums of real examples. Ask before adding a device's.
  bool is_sound() const;
  Score& operator+=(const Score& other);
};

}  // namespace redpoll
