// How well a model does on labelled examples.
#pragma once

#include <cstdint>

#include "base/result.h"
#include "data/dataset.h"
#include "device/task.h"
#include "runtime/trainer.h"
#include "update/score.h"

namespace redpoll {

/// The batch size that `score_examples` uses. Ranges that are multiples of it waste nothing.
int64_t scoring_batch_size(const Model& model);

/// Scores `count` examples from `first` with the trainer's weights, in evaluation mode.
Result<Score> score_examples(Trainer& trainer, const Dataset& dataset, int64_t first, int64_t count,
                             int64_t top_k = kDefaultTopK);

/// Scores the one batch that starts at `first`, as number `ordinal` of an evaluation. Added up in order, such
/// scores have the same bits whichever trainer takes which batch.
Result<Score> score_evaluation_batch(Trainer& trainer, const Dataset& dataset, int64_t first,
                                     uint64_t ordinal, int64_t top_k = kDefaultTopK);

/// A device's score of the trainer's weights on its held-out examples, with its pairs counted. The batches
/// are no larger than the task trains on, whose memory is then enough. `cancelled` may be empty.
Result<Score> score_held_out(Trainer& trainer, const Task& task, const BatchSource& source, int64_t top_k,
                             const std::function<bool()>& cancelled);

}  // namespace redpoll
