// Refusing labels that a loss cannot mean, with advice on how to map them.
#pragma once

#include <cstdint>
#include <span>

#include "base/result.h"
#include "device/data/labels/labels.h"

namespace redpoll {

/// Some rows of a data set's column of targets.
struct LabelRows {
  const Dataset& dataset;
  size_t column;
  std::span<const int64_t> rows;
  TensorView values;  // in the shape that the model takes
};

/// Refuses a label outside `labels.range`, and probabilities that do not sum to one. It is quick enough for
/// every batch.
Status check_label_range(const Labels& labels, const LabelRows& given);

/// Refuses a label that names none of `labels.classes`. The engine does so in each step, but without advice.
Status check_label_classes(const Labels& labels, const LabelRows& given);

}  // namespace redpoll
