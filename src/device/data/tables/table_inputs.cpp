#include "device/data/tables/table_inputs.h"

#include <algorithm>

#include "device/data/dataset.h"
#include "device/data/tables/names.h"
#include "device/data/tables/unicode.h"

namespace redpoll {

std::optional<int64_t> example_width(const BatchInput& input) {
  const std::vector<Size>& shape = input.input->spec.shape;
  int64_t width = 1;
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    if (!shape[axis].is_fixed()) return std::nullopt;
    width *= shape[axis].constant;
  }
  return width;
}

std::vector<FeatureSlice> feature_slices(std::span<const Feature> features, const Model* model) {
  const std::vector<BatchInput> inputs = data_inputs_of(model);
  std::vector<int64_t> offsets(std::max<size_t>(inputs.size(), 1));
  std::vector<FeatureSlice> slices;
  for (const Feature& feature : features) {
    const bool takes_floats = inputs.empty() || is_floating(inputs[feature.input].input->spec.dtype);
    FeatureSlice slice{.offset = offsets[feature.input],
                       .is_one_hot = feature.kind == FeatureKind::kCategory && takes_floats};
    if (slice.is_one_hot) slice.width = std::ssize(feature.categories);
    offsets[feature.input] += slice.width;
    slices.push_back(slice);
  }
  return slices;
}

Status assign_inputs_in_order(std::span<Feature> features, const Model& model) {
  const std::vector<BatchInput> inputs = data_inputs(model);
  if (inputs.size() < 2) return {};
  const auto takes_floats = [](const BatchInput& input) { return is_floating(input.input->spec.dtype); };
  std::vector<int64_t> counts;
  std::vector<std::string> wanted;
  int64_t spare = std::ssize(features);
  for (const BatchInput& input : inputs) {
    spare -= counts.emplace_back(example_width(input).value_or(1));
    wanted.push_back(text(counts.back(), " for ", quote(input.input->name)));
  }
  // One-hot categories make an input of floats wider than its number of columns.
  if (std::ranges::count_if(inputs, takes_floats) == 1) {
    int64_t& count = counts[static_cast<size_t>(std::ranges::find_if(inputs, takes_floats) - inputs.begin())];
    if (count + spare > 0) count += std::exchange(spare, 0);
  }
  if (spare != 0)
    return invalid("there are ", features.size(), " features, but the model takes ", join(wanted));
  size_t input = 0;
  for (Feature& feature : features) {
    while (counts[input] == 0) ++input;
    --counts[input];
    feature.input = input;
  }
  return {};
}

std::vector<size_t> columns_named_for(const std::string& input, std::span<const std::string> names) {
  const std::string wanted = folded(input);
  std::vector<size_t> parts;
  for (size_t column = 0; column < names.size(); ++column) {
    const std::string name = folded(names[column]);
    if (name == wanted) return {column};
    const bool is_part =
        name.starts_with(wanted) &&
        std::string_view("_.[ 0123456789").find(name[wanted.size()]) != std::string_view::npos;
    if (is_part || name == wanted + "id") parts.push_back(column);
  }
  return parts;
}

std::vector<std::string> names_of(std::span<const Feature> features) {
  std::vector<std::string> names;
  for (const Feature& feature : features) names.push_back(feature.name);
  return names;
}

std::string features_text(std::span<const Feature> features) {
  constexpr size_t kShown = 12;
  std::vector<std::string> shown;
  for (const Feature& feature : features) {
    std::string name = feature.name.empty() ? text("feature ", shown.size() + 1) : feature.name;
    if (feature.kind == FeatureKind::kCategory) name += text(" (", feature.categories.size(), " categories)");
    if (feature.kind == FeatureKind::kTime) name += " (time)";
    shown.push_back(std::move(name));
  }
  return join_first(shown, kShown);
}

}  // namespace redpoll
