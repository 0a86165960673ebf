// Changes to batches on their way to the model, and the built-in ones: normalise, flip and crop.
#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <string_view>

#include "base/random.h"
#include "base/tree.h"
#include "device/data/batch.h"
#include "device/data/dataset.h"
#include "engine/model/model.h"

namespace redpoll {

/// All its chance comes from `key`. An empty one changes nothing.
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

/// One after another, each with `key.with(place)`.
BatchTransform chain(std::vector<BatchTransform> transforms);
Result<BatchTransform> builtin_transforms(const Tree& list);
/// Those that the model remembers.
Result<BatchTransform> transforms_of(const Model& model);

/// The types and shapes in which transforms get these examples: the model's if they fit, and else their own.
DataLayout layout_to_transform(const Dataset& dataset, const Model& model);

/// The examples as built-in transforms leave them in evaluation, which is how the model must take them.
Result<std::shared_ptr<const Dataset>> as_evaluated(std::shared_ptr<const Dataset> dataset,
                                                    const Model& model, const BatchTransform& transform);

Status refuse_unknown_keys(const Tree& table, std::initializer_list<const char*> known);

}  // namespace redpoll
