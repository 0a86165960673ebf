// Holding a model's answers against the right ones.
#pragma once

#include <cstdint>

#include "data/labels.h"
#include "runtime/trainer.h"
#include "update/score.h"

namespace redpoll {

/// Adds the first `rows` of a batch to those of the score's sums that suit the task, the loss aside.
void compare_answers(const Labels& labels, const Evaluation& evaluation, const BatchView& batch, int64_t rows,
                     int64_t top_k, Score& score);

/// How many logits `compare_answers` may keep for an example of this layout.
int64_t most_logits_kept(const Labels& labels, const DataLayout& fitted);

/// Whether the loss is that of predicting tokens, so that its exponential is a perplexity.
bool predicts_tokens(const Labels& labels, const BatchView& batch);

}  // namespace redpoll
