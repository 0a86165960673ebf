#include "update/score.h"

#include <cmath>

namespace redpoll {

bool Score::is_sound() const {
  // Small enough that the sums of a million devices cannot overflow.
  constexpr int64_t kMaxCount = int64_t{1} << 40;
  constexpr double kMaxLoss = 1e30;
  return examples >= 1 && examples <= kMaxCount && loss_weight >= 1 && loss_weight <= kMaxCount &&
         correct >= 0 && correct <= labels && labels <= kMaxCount && std::fabs(loss_sum) <= kMaxLoss;
}

std::optional<double> Score::accuracy() const {
  if (labels == 0) return std::nullopt;
  return static_cast<double>(correct) / static_cast<double>(labels);
}

Score& Score::operator+=(const Score& other) {
  examples += other.examples;
  loss_weight += other.loss_weight;
  loss_sum += other.loss_sum;
  labels += other.labels;
  correct += other.correct;
  return *this;
}

}  // namespace redpoll
