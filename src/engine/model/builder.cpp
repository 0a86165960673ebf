#include "engine/model/builder.h"

#include <algorithm>

#include "base/random.h"

namespace redpoll {

// The model under construction, which all its scopes share.
struct ModelDraft {
  Model model;
  RandomKey key;
  int32_t values = 0;
  std::vector<size_t> operations_with_mode;  // those whose last argument is the training flag

  ValueRef next_value() { return {values++}; }
};

namespace {

TensorSpec float_spec(std::vector<Size> sizes, const Shape& rest) {
  for (const int64_t size : rest) sizes.push_back({size});
  return {DType::kFloat32, std::move(sizes)};
}

TensorSpec batched_spec(const Shape& example) { return float_spec({Size{.symbol = 0}}, example); }

}  // namespace

std::string Scope::path_of(std::string_view name) const {
  return text(path_, path_.empty() ? "" : ".", name);
}

Scope Scope::child(std::string_view name) const { return Scope(*draft_, path_of(name)); }

ValueRef Scope::add_parameter(std::string_view name, Tensor value) const {
  const ValueRef input = draft_->next_value();
  draft_->model.training.inputs.push_back(
      {InputRole::kState, path_of(name), input, float_spec({}, value.shape())});
  draft_->model.state.push_back({.name = path_of(name), .value = std::move(value)});
  return input;
}

ValueRef Scope::uniform_parameter(std::string_view name, const Shape& shape, double bound) const {
  Tensor tensor(DType::kFloat32, shape);
  Random random(draft_->key.with(path_of(name)));
  for (float& element : tensor.as<float>()) element = static_cast<float>(bound * (2 * random.uniform() - 1));
  return add_parameter(name, std::move(tensor));
}

ValueRef Scope::filled_parameter(std::string_view name, const Shape& shape, float value) const {
  Tensor tensor(DType::kFloat32, shape);
  std::ranges::fill(tensor.as<float>(), value);
  return add_parameter(name, std::move(tensor));
}

Activation Scope::call(std::string op, Argument::List arguments, Shape shape) const {
  const ValueRef result = draft_->next_value();
  Operation operation{.op = std::move(op), .results = {result}, .module = path_};
  for (Argument& argument : arguments) operation.arguments.push_back({"", std::move(argument)});
  draft_->model.training.operations.push_back(std::move(operation));
  return {result, std::move(shape)};
}

Activation Scope::call_with_mode(std::string op, Argument::List arguments, Shape shape) const {
  draft_->operations_with_mode.push_back(draft_->model.training.operations.size());
  arguments.push_back({true});
  return call(std::move(op), std::move(arguments), std::move(shape));
}

Model build_model(const Layer& network, const BuildOptions& options) {
  ModelDraft draft{.model = {.name = options.name}, .key = RandomKey(options.seed)};
  Program& training = draft.model.training;
  training.symbols.push_back({.name = "batch", .example = options.batch_size});

  const Activation input{draft.next_value(), options.input_shape};
  training.inputs.push_back({InputRole::kData, "input", input.value, batched_spec(input.shape)});
  const Activation output = network(Scope(draft), input);
  training.outputs.push_back({OutputRole::kOutput, "output", output.value, batched_spec(output.shape)});

  if (!draft.operations_with_mode.empty()) {
    Program& evaluation = draft.model.evaluation.emplace(training);
    for (const size_t index : draft.operations_with_mode) {
      evaluation.operations[index].arguments.back().argument = {false};
    }
  }
  return std::move(draft.model);
}

}  // namespace redpoll
