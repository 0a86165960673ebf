// Compares a model's answers with the labels, for a score's metrics.
#pragma once

#include <cstdint>

#include "device/data/labels/labels.h"
#include "device/update/score.h"
#include "engine/runtime/trainer.h"

namespace redpoll {

/// Adds the first `rows` of a batch to those of the score's sums that suit the task, the loss aside.
/// `target_scale` is that which the batch's targets have been given.
void compare_answers(const Labels& labels, const Scale& target_scale, const Evaluation& evaluation,
                     const BatchView& batch, int64_t rows, int64_t top_k, Score& score);

/// How many logits `compare_answers` may keep for an example of this layout.
int64_t max_logits_kept(const Labels& labels, const DataLayout& fitted);

}  // namespace redpoll
