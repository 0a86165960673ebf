// How well a model does on labelled examples.
#pragma once

#include <cstdint>
#include <optional>

#include "base/result.h"
#include "data/dataset.h"
#include "runtime/trainer.h"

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
  Score& operator+=(const Score& other);
};

/// The batch size that `score_examples` uses. Ranges that are multiples of it waste nothing.
int64_t scoring_batch_size(const Model& model);

/// Scores `count` examples from `first` with the trainer's weights, in evaluation mode.
Result<Score> score_examples(Trainer& trainer, const Dataset& dataset, int64_t first, int64_t count);

}  // namespace redpoll
