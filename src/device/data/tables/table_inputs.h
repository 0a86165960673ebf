// Where the columns of a table lie in a model's inputs.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "engine/model/model.h"

namespace redpoll {

/// The values that one example has in this input, unless that is free.
std::optional<int64_t> example_width(const BatchInput& input);

/// The part of its input that a feature fills.
struct FeatureSlice {
  int64_t offset = 0;
  int64_t width = 1;
  bool is_one_hot = false;
};

/// Categories are one-hot, but where the model takes integers each gives its number, as for an embedding.
/// `model` may be null.
std::vector<FeatureSlice> feature_slices(std::span<const Feature> features, const Model* model);

/// Gives each feature its input, by their order: an input takes as many as it is wide, and a single input of
/// floats takes all that those of integers leave.
Status assign_inputs_in_order(std::span<Feature> features, const Model& model);

/// The columns named `input`, or else those such as `input_1` and `input.x`.
std::vector<size_t> columns_named_for(const std::string& input, std::span<const std::string> names);

/// False if they came from a table without a header.
inline bool have_names(std::span<const Feature> features) {
  return !features.empty() && !features.back().name.empty();
}
std::vector<std::string> names_of(std::span<const Feature> features);

/// "age, city (3 categories), day (time)"
std::string features_text(std::span<const Feature> features);

}  // namespace redpoll
