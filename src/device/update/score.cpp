#include "device/update/score.h"

#include <algorithm>
#include <cmath>

namespace redpoll {

bool Score::is_sound() const {
  // Small enough that the sums of a million devices cannot overflow.
  constexpr int64_t kMaxCount = int64_t{1} << 40;
  constexpr double kMaxSum = 1e30;
  for (const auto& [name, count] : kScoreCounts) {
    if (this->*count < 0 || this->*count > kMaxCount) return false;
  }
  for (const auto& [name, sum] : kScoreSums) {
    if (std::isnan(this->*sum) || std::fabs(this->*sum) > kMaxSum) return false;
  }
  return examples >= 1 && loss_weight >= 1 && correct <= labels && top_k_correct <= top_k_labels &&
         absolute_error_sum >= 0 && ordered_pairs >= 0 && ordered_pairs <= pairs &&
         breakdown.is_sound(labels, values);
}

std::optional<double> Score::accuracy() const {
  if (labels == 0) return std::nullopt;
  return static_cast<double>(correct) / static_cast<double>(labels);
}

Score& Score::operator+=(const Score& other) {
  for (const auto& [name, count] : kScoreCounts) this->*count += other.*count;
  for (const auto& [name, sum] : kScoreSums) this->*sum += other.*sum;
  for (const float logit : other.positives) positives.push_back(logit);
  for (const float logit : other.negatives) negatives.push_back(logit);
  breakdown += other.breakdown;
  return *this;
}

void Score::count_pairs() {
  std::sort(negatives.begin(), negatives.end());
  for (const float logit : positives) {
    const auto [first, end] = std::equal_range(negatives.begin(), negatives.end(), logit);
    ordered_pairs += static_cast<double>(first - negatives.begin()) + static_cast<double>(end - first) / 2;
    pairs += static_cast<double>(negatives.size());
  }
  positives = std::vector<float>();
  negatives = std::vector<float>();
}

void Score::condense() {
  condensed = averages();
  breakdown = {};
}

Tree tree_of(const Score& score) {
  Tree::Table sums;
  for (const auto& [name, count] : kScoreCounts) sums.emplace_back(name, score.*count);
  for (const auto& [name, sum] : kScoreSums) sums.emplace_back(name, score.*sum);
  if (!score.breakdown.empty()) sums.emplace_back("breakdown", tree_of(score.breakdown));
  for (const auto& [name, average] : kAverages) {
    if (score.condensed.*average) sums.emplace_back(name, score.condensed.*average);
  }
  return sums;
}

}  // namespace redpoll
