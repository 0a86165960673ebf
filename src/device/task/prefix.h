// When a task keeps what a frozen prefix computes of its examples.
#pragma once

#include <algorithm>

#include "device/data/texts/sequences.h"
#include "device/task/task.h"

namespace redpoll {

/// Whether training would use those results again, if they fit into `Task::prefix_bytes`.
inline bool may_keep_prefix(const Task& task, const BatchSource& source, const Model& model) {
  const auto is_frozen = [](const StateTensor& state) {
    return state.kind == StateKind::kParameter && !state.trainable;
  };
  const SequenceFormat* texts =
      source.dataset != nullptr ? source.dataset->layout().sequences.get() : nullptr;
  // A prefix is kept in one shape, which a language model's never has.
  const bool repeats = task.local.step_count(source.size) > batch_count(source.size, task.local.batching);
  return repeats && !task.transform && (texts == nullptr || texts->task == TextTask::kLabel) &&
         std::ranges::any_of(model.state, is_frozen);
}

}  // namespace redpoll
