// The arithmetic of a model's data description, made part of its graph.
#include "host/interop/pte_writer/stages.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "device/data/scaling.h"
#include "device/data/transforms.h"
#include "engine/compile/graph_passes/rewrite.h"
#include "engine/graph/ops.h"

namespace redpoll::pte_writer {
namespace {

using graph::Value;

// A constant in the shape of one example of `batch`. `numbers` has one value for each channel or feature, and
// is broadcast as a mean would be.
Value spread_over(Value batch, const std::vector<double>& numbers) {
  const Shape example(batch.shape().begin() + 1, batch.shape().end());
  const int64_t count = std::ssize(numbers);
  const int64_t run = normalisation_run(example, count);
  graph::require(run > 0, "the model's scale has ", count, " means, which do not suit an example of shape ",
                 example);
  const Tensor floats(Tensor::of({count, 1}, numbers).view(), DType::kFloat32);
  const Value column = graph::constant(batch.graph(), floats);
  return graph::reshape(graph::broadcast_to(column, {element_count(example) / (count * run), count, run}),
                        example);
}

Value with_scale(Value x, const Scale& scale) {
  if (scale.empty()) return x;
  return (x - spread_over(x, scale.mean)) / spread_over(x, scale.deviation);
}

Value without_scale(Value x, const Scale& scale) {
  return x * spread_over(x, scale.deviation) + spread_over(x, scale.mean);
}

Value with_gaps_filled(Value x, const DataDescription& description, size_t input) {
  const std::vector<double>& means = description.input_scale(input).mean;
  std::vector<double> fills;
  for (const Feature& feature : description.features) {
    if (feature.input != input) continue;
    if (feature.kind == FeatureKind::kCategory) {
      fills.insert(fills.end(), feature.categories.size(), 0);
    } else if (feature.fill) {
      fills.push_back((*feature.fill - feature.origin) / feature.unit);
    } else {  // the scale's mean stands in, as it does for the readers
      const bool has_mean = !means.empty() && description.transforms.empty();
      fills.push_back(has_mean ? means[fills.size() % means.size()] : NAN);
    }
  }
  if (fills.empty() || std::ssize(fills) * x.size(0) != x.count()) return x;
  return graph::where(graph::equal(x, x), x, spread_over(x, fills));
}

// A number or a list of them; none if it is absent.
std::vector<double> numbers_of(const TransformEntry& entry, const char* key) {
  std::vector<double> numbers;
  const Tree* given = entry.arguments.find(key);
  if (given == nullptr) return numbers;
  const auto* list = given->as<Tree::List>();
  for (const Tree& item : list != nullptr ? std::span(*list) : std::span(given, 1))
    numbers.push_back(item.number().value_or(0));
  return numbers;
}

// A transform as evaluation has it, and the shape of the batch that it leaves.
struct EvaluationStep {
  TransformEntry entry;
  Shape shape;
};

Value centre_cropped(Value x, const EvaluationStep& step) {
  const std::vector<double> padding = numbers_of(step.entry, "padding");
  for (const int64_t axis : {-2, -1}) {
    const auto added = static_cast<int64_t>(padding.empty() ? 0
                                            : axis == -2    ? padding.front()
                                                            : padding.back());
    const int64_t excess = x.size(axis) - step.shape.end()[axis];
    const int64_t start = (excess + 2 * added) / 2 - added;
    x = graph::pad(x, axis, -start, start - excess);
  }
  return x;
}

Value with_transform(Value x, const EvaluationStep& step) {
  if (step.entry.type == "Transform.Crop") return centre_cropped(x, step);
  if (step.entry.type == "Transform.Normalize")
    return with_scale(x, {numbers_of(step.entry, "mean"), numbers_of(step.entry, "std")});
  graph::require(step.entry.type == "Transform.Flip", "a .pte file cannot hold ", step.entry.type);
  return x;
}

// The transforms themselves say what shapes they leave.
Result<std::vector<EvaluationStep>> evaluation_steps(const DataDescription& description, Shape shape) {
  const Tree list = RP_TRY(parse_json(description.transforms, description.transforms.size()));
  const int64_t rows = std::exchange(shape[0], 1);
  RP_TRY(checked_element_count(shape));
  Batch batch;
  batch.inputs.emplace_back(DType::kFloat32, std::move(shape));
  std::vector<EvaluationStep> steps;
  for (const TransformEntry& entry : RP_TRY(transform_entries(list))) {
    RP_TRY(entry.transform(batch, RandomKey(), false));
    steps.push_back({entry, batch.inputs[0].shape()});
    steps.back().shape[0] = rows;
  }
  return steps;
}

// Images as the model remembers them, unless they are the input in another shape, as for a flat one.
Shape shape_before_transforms(const Model& model, const Shape& input) {
  const std::optional<ImageSize>& image = model.data.image;
  if (!image) return input;
  Shape shape{input[0], image->channels, image->height, image->width};
  if (input.size() == 3 && image->channels == 1) shape.erase(shape.begin() + 1);
  return input.size() != shape.size() && element_count(input) == element_count(shape) ? input : shape;
}

class Preprocessing {
 public:
  explicit Preprocessing(const Model& model) : model_(model), data_count_(data_inputs(model).size()) {}

  // Lets the request have the shape that the transforms leave, where the model's sizes are free.
  Status plan_transforms(lower::Request& request) {
    const BatchInput first = data_inputs(model_)[0];
    if (request.shapes.empty()) request.shapes = {example_shape(*first.program, first.input->spec)};
    if (request.shapes[0].empty()) return invalid("the model's first input has no axis of examples");
    raw_shape_ = shape_before_transforms(model_, request.shapes[0]);
    steps_ = RP_TRY(evaluation_steps(model_.data, *raw_shape_));
    if (!steps_.empty() && steps_.back().shape.size() == request.shapes[0].size())
      request.shapes[0] = steps_.back().shape;
    return {};
  }

  graph::Graph around(const graph::Graph& lowered) const {
    std::set<int32_t> used;
    graph::Graph whole =
        compile::rewrite(lowered, [&](graph::Graph& into, const graph::Node& node, const auto&) {
          const auto* input = node.as<graph::Input>();
          if (input == nullptr) return graph::Values();
          used.insert(input->index);
          return graph::Values{prepared(into, *input)};
        });
    // The program takes all its inputs, whether it needs them or not.
    for (const graph::Node& node : lowered.nodes()) {
      const auto* input = node.as<graph::Input>();
      if (input != nullptr && !used.contains(input->index)) whole.add(*input);
    }
    const auto first = std::ranges::find(whole.outcomes, graph::Role::kOutput, &graph::Outcome::role);
    if (first == whole.outcomes.end() || model_.data.target_scale.empty()) return whole;
    if (const Value output(whole, first->value); output.dtype() == graph::kFloat && output.rank() > 0)
      first->value = without_scale(output, model_.data.target_scale).id();
    return whole;
  }

 private:
  Value prepared(graph::Graph& into, graph::Input input) const {
    const graph::Type wanted = input.type;
    const auto index = static_cast<size_t>(input.index);
    const bool is_transformed = index == 0 && raw_shape_;
    if (is_transformed) input.type.shape = *raw_shape_;
    Value x = into.add_one(input);
    if (x.rank() == 0) return x;
    if (wanted.dtype == graph::kFloat && index < data_count_) x = with_gaps_filled(x, model_.data, index);
    if (is_transformed) {
      for (const EvaluationStep& step : steps_) x = with_transform(x, step);
      x = graph::cast(graph::reshape(x, wanted.shape), wanted.dtype);
    }
    if (wanted.dtype != graph::kFloat || index > data_count_) return x;
    return with_scale(x, index < data_count_ ? model_.data.input_scale(index) : model_.data.target_scale);
  }

  const Model& model_;
  size_t data_count_;
  std::optional<Shape> raw_shape_;  // of the first input, if it is transformed
  std::vector<EvaluationStep> steps_;
};

}  // namespace

Result<graph::Graph> lower_with_preprocessing(const Model& model, lower::Request request) {
  const DataDescription& data = model.data;
  const bool has_transforms = !request.training && !data.transforms.empty();
  if (!has_transforms && data.features.empty() && data.input_scales.empty() && data.target_scale.empty())
    return lower::lower(model, request);
  Preprocessing preprocessing(model);
  if (has_transforms) RP_TRY(preprocessing.plan_transforms(request).within("the model's transforms"));
  const graph::Graph lowered = RP_TRY(lower::lower(model, request));
  try {
    return preprocessing.around(lowered);
  } catch (const graph::Refusal& refusal) {
    return refusal.error;
  }
}

}  // namespace redpoll::pte_writer
