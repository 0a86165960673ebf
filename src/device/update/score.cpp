#include "device/update/score.h"

#include <algorithm>
#include <cmath>

#include "device/update/fault.h"

namespace redpoll {

Status Score::check() const {
  // Small enough that the sums of a million devices cannot overflow.
  constexpr int64_t kMaxCount = int64_t{1} << 40;
  constexpr double kMaxSum = 1e30;
  for (const auto& [name, count] : kScoreCounts) {
    if (this->*count < 0 || this->*count > kMaxCount) return invalid(name, " is out of range");
  }
  for (const auto& [name, sum] : kScoreSums) {
    if (std::isnan(this->*sum) || std::fabs(this->*sum) > kMaxSum) return invalid(name, " is out of range");
  }
  RP_TRY(require_all(
      {{examples >= 1 && loss_weight >= 1, "it has no examples"},
       {correct <= labels && top_k_correct <= top_k_labels, "it has more correct answers than labels"},
       {absolute_error_sum >= 0, "absolute_error_sum is negative"},
       {ordered_pairs >= 0 && ordered_pairs <= pairs, "ordered_pairs is not from 0 to pairs"}}));
  return breakdown.check(labels, values);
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
