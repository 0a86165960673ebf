#include "data/fit.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace redpoll {
namespace {

constexpr int64_t kValuesPerRead = 1 << 16;

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

bool allows(const Program& program, const Size& size, int64_t given) {
  if (size.is_fixed()) return given == size.constant;
  const Symbol& symbol = program.symbols[static_cast<size_t>(size.symbol)];
  if (size.scale == 0 || (given - size.constant) % size.scale != 0) return false;
  const int64_t value = (given - size.constant) / size.scale;
  return value >= symbol.min && value <= symbol.max;
}

std::optional<Shape> fit_shape(const Shape& given, const BatchInput& wanted) {
  const std::vector<Size>& batched = wanted.input->spec.shape;
  if (batched.empty()) return std::nullopt;
  const std::span<const Size> sizes = std::span(batched).subspan(1);
  const auto allowed = [&](const Size& size, int64_t length) {
    return allows(*wanted.program, size, length);
  };
  if (std::ranges::equal(sizes, given, allowed)) return given;
  if (!std::ranges::all_of(sizes, &Size::is_fixed)) return std::nullopt;

  Shape shape;
  for (const Size& size : sizes) shape.push_back(size.constant);
  if (element_count(shape) != element_count(given)) return std::nullopt;
  const Shape ours = without_ones(given);
  const Shape theirs = without_ones(shape);
  // [32, 32, 3] is as large as [3, 32, 32], but to read one as the other would scramble the picture.
  if (ours != theirs && ours.size() > 1 && theirs.size() > 1) return std::nullopt;
  return shape;
}

std::string describe_example(const Shape& shape) {
  if (shape.size() > 1) return text("shape ", shape);
  const int64_t count = element_count(shape);
  return text(count, count == 1 ? " value" : " values");
}

Status fit_columns(std::span<const ColumnSpec> given, const std::vector<BatchInput>& wanted,
                   std::string_view role, DataLayout& fitted) {
  if (given.size() != wanted.size()) {
    return invalid("the model takes ", wanted.size(), " ", role, wanted.size() == 1 ? "" : "s",
                   ", but the data has ", given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const ProgramInput& input = *wanted[i].input;
    std::optional<Shape> shape = fit_shape(given[i].shape, wanted[i]);
    if (!shape) {
      return invalid("the data does not fit the model: an example's ", role, " has ",
                     describe_example(given[i].shape), ", but the model's ", role, " ", quote(input.name),
                     " is ", describe(*wanted[i].program, input.spec));
    }
    const DType dtype = input.spec.dtype;
    fitted.columns.push_back({is_floating(dtype) ? DType::kFloat32 : dtype, std::move(*shape)});
  }
  return {};
}

struct ValueRule {
  std::string_view noun;
  bool whole = false;
  std::optional<int64_t> classes;

  Status check(double value) const {
    if (!std::isfinite(static_cast<float>(value)))
      return invalid(noun, " ", value, " is not a finite float32");
    if (whole && value != std::floor(value)) {
      return invalid(noun, " ", value, " is not a whole number, which the model needs");
    }
    if (classes && (value < 0 || value >= static_cast<double>(*classes)) && value != kIgnoredLabel) {
      return invalid(noun, " ", value, " is out of range: the model has ", *classes, " classes, 0 to ",
                     *classes - 1);
    }
    return {};
  }
};

Status check_column(const Dataset& dataset, size_t column, const ValueRule& rule) {
  const int64_t width = element_count(dataset.layout().columns[column].shape);
  const int64_t step = std::min(dataset.size(), kValuesPerRead / std::max<int64_t>(width, 1) + 1);
  Tensor block(DType::kFloat64, {step, width});
  std::vector<int64_t> rows;
  for (int64_t first = 0; first < dataset.size(); first += step) {
    rows.resize(static_cast<size_t>(std::min(step, dataset.size() - first)));
    std::iota(rows.begin(), rows.end(), first);
    RP_TRY(dataset.read(column, rows, block));
    const double* values = block.as<double>().data();
    for (int64_t i = 0; i < std::ssize(rows) * width; ++i) {
      const Status status = rule.check(values[i]);
      if (!status.ok()) return status.error().within(dataset.locate(column, first + i / width));
    }
  }
  return {};
}

}  // namespace

Result<DataLayout> fit_layout(const Dataset& dataset, const Model& model) {
  const std::span<const ColumnSpec> columns = dataset.layout().columns;
  const size_t data_count = dataset.layout().data_count;
  DataLayout fitted{.data_count = data_count};
  RP_TRY(fit_columns(columns.first(data_count), data_inputs(model), "input", fitted).within(dataset.name()));
  RP_TRY(fit_columns(columns.subspan(data_count), target_inputs(model), "target", fitted)
             .within(dataset.name()));
  return fitted;
}

std::optional<size_t> class_axis(ShapeView scores, ShapeView labels) {
  if (scores.size() < 2) return std::nullopt;
  const Shape wanted = without_ones(Shape(labels.begin(), labels.end()));
  // Sequence models put the classes last, and PyTorch's losses put them second.
  for (const size_t axis : {scores.size() - 1, size_t{1}}) {
    Shape rest(scores.begin(), scores.end());
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(axis));
    if (scores[axis] > 1 && without_ones(rest) == wanted) return axis;
  }
  return std::nullopt;
}

std::optional<int64_t> class_count(const Model& model) {
  const std::vector<BatchInput> targets = target_inputs(model);
  const std::vector<const ProgramOutput*> outputs = outputs_of(model.training, OutputRole::kOutput);
  if (targets.empty() || outputs.empty()) return std::nullopt;
  const TensorSpec& labels = targets[0].input->spec;
  const TensorSpec& scores = outputs[0]->spec;
  if (is_floating(labels.dtype) || !is_floating(scores.dtype)) return std::nullopt;
  const Shape shape = example_shape(model.training, scores);
  const std::optional<size_t> axis = class_axis(shape, example_shape(*targets[0].program, labels));
  if (!axis || !scores.shape[*axis].is_fixed()) return std::nullopt;
  return shape[*axis];
}

Status check_examples(const Dataset& dataset, const Model& model) {
  const DataLayout fitted = RP_TRY(fit_layout(dataset, model));
  for (size_t column = 0; column < fitted.columns.size(); ++column) {
    ValueRule rule{.noun = column < fitted.data_count ? "value" : "label",
                   .whole = !is_floating(fitted.columns[column].dtype)};
    if (column == fitted.data_count) rule.classes = class_count(model);
    if (rule.classes || is_floating(dataset.layout().columns[column].dtype)) {
      RP_TRY(check_column(dataset, column, rule));
    }
  }
  return {};
}

}  // namespace redpoll
