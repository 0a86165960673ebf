// Whether a data set suits a model.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "base/result.h"
#include "device/data/dataset.h"
#include "engine/model/model.h"

namespace redpoll {

/// The types and shapes in which the model takes these examples, with whichever form of its loss suits their
/// targets. Shapes fit if they differ only by axes of size 1, or if one is flat and has as many elements as
/// the other. Reads no example.
Result<DataLayout> fit_layout(const Dataset& dataset, const Model& model);

/// The same for the inputs alone, whatever targets the data set has.
Result<DataLayout> fit_inputs(const Dataset& dataset, const Model& model);

/// A value, and the example that holds it.
struct ValueInRow {
  double value = 0;
  int64_t row = 0;
};

/// The least and greatest value in a column of integers whose range the model's signature does not show, such
/// as token ids.
struct Extremes {
  std::optional<ValueInRow> least;
  std::optional<ValueInRow> greatest;
};

/// `fit_layout`, and then every value: floats must be finite, what the model takes as integers must be whole,
/// and labels must be such as the loss can mean. The error gives the first bad value's location. The result
/// has an entry for each column.
Result<std::vector<Extremes>> check_examples(const Dataset& dataset, const Model& model);

/// `fit_inputs`, and then every value of the inputs in the same way.
Status check_inputs(const Dataset& dataset, const Model& model);

}  // namespace redpoll
