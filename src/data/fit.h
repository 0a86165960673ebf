// Whether a data set suits a model.
#pragma once

#include <cstdint>
#include <optional>

#include "base/result.h"
#include "data/dataset.h"
#include "program/model.h"

namespace redpoll {

/// The label that PyTorch's losses skip.
constexpr int64_t kIgnoredLabel = -100;

/// The types and shapes in which the model takes these examples. Shapes fit if they differ only by axes of
/// size 1, or if one is flat and has as many elements as the other. Reads no example.
Result<DataLayout> fit_layout(const Dataset& dataset, const Model& model);

/// Of scores that are compared with integer labels of this shape, the axis that runs over the classes.
std::optional<size_t> class_axis(ShapeView scores, ShapeView labels);

/// How many classes the model tells apart, if its signature shows it.
std::optional<int64_t> class_count(const Model& model);

/// `fit_layout`, and then every value: floats must be finite, what the model takes as integers must be whole,
/// and labels must name a class. The error gives the first bad value's place.
Status check_examples(const Dataset& dataset, const Model& model);

}  // namespace redpoll
