#include "device/update/bounded_score.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

// What is no number counts as the worst loss.
double within_zero_and_one(double share) { return share < 1 ? std::max(share, 0.0) : 1; }

}  // namespace

int64_t score_length(const ScoreTerms& terms) { return terms.copies * int64_t{kScoreNumbers}; }

double score_norm(const ScoreTerms& terms) {
  return terms.size * std::sqrt(static_cast<double>(score_length(terms)));
}

void set_score(Update& update, const Score& score, const ScoreTerms& terms) {
  update.score.reset();
  const bool is_error = terms.metric == ScoredMetric::kError;
  const int64_t count = is_error ? score.values : score.labels;
  if (score.loss_weight <= 0 || (count <= 0 && terms.metric != ScoredMetric::kNone)) return;
  const double sum =
      is_error ? score.absolute_error_sum / terms.max_error : static_cast<double>(score.correct);
  update.score = {
      {within_zero_and_one(score.loss() / terms.max_loss),
       terms.metric == ScoredMetric::kNone ? 0.5 : within_zero_and_one(sum / static_cast<double>(count))}};
}

void add_score(Update& update, const ScoreTerms& terms) {
  for (size_t i = 0; i < kScoreNumbers; ++i) {
    double number = 0;
    if (update.score) number = i == 0 ? 1 : 2 * within_zero_and_one((*update.score)[i - 1]) - 1;
    for (int64_t copy = 0; copy < terms.copies; ++copy)
      update.differences.push_back(static_cast<float>(number * terms.size));
  }
  update.score.reset();
}

}  // namespace redpoll
