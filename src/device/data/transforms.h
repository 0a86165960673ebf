// Changes to batches on their way to the model, and the built-in ones: normalise, flip and crop.
#pragma once

#include <functional>
#include <memory>
#include <string_view>

#include "base/random.h"
#include "base/tree.h"
#include "device/data/dataset.h"
#include "engine/model/model.h"

namespace redpoll {

/// Changes a batch in place, with random numbers from `key` alone. An empty function changes nothing.
using BatchTransform = std::function<Status(Batch& batch, RandomKey key, bool is_training)>;

/// One of the built-in types, which change the first input and may be called by any threads at once.
Result<BatchTransform> builtin_transform(std::string_view type, const Tree& arguments);

/// An item of a job's `data.transforms`: a type's name, or a table of `type` and its arguments.
struct TransformEntry {
  std::string type;  // as a device's registry has it, such as "Transform.Flip"
  Tree arguments;
  BatchTransform transform;
};

/// `list` may be null.
Result<std::vector<TransformEntry>> transform_entries(const Tree& list);

/// Runs them in order, each with `key.with(its index)`.
BatchTransform chain(std::vector<BatchTransform> transforms);
/// The chain of a job's `data.transforms`.
Result<BatchTransform> builtin_transforms(const Tree& list);
/// The chain that is stored in the model.
Result<BatchTransform> transforms_of(const Model& model);

/// The types and shapes in which transforms get these examples: the model's if they fit, and else their own.
DataLayout layout_to_transform(const Dataset& dataset, const Model& model);

/// The examples as built-in transforms leave them in evaluation, which is how the model must take them.
Result<std::shared_ptr<const Dataset>> as_evaluated(std::shared_ptr<const Dataset> dataset,
                                                    const Model& model, const BatchTransform& transform);

}  // namespace redpoll
