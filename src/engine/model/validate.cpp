#include "engine/model/validate.h"

#include <unordered_map>
#include <unordered_set>

#include "base/utf8.h"

namespace redpoll {
namespace {

Status check_symbol(const Symbol& symbol) {
  RP_TRY(check_utf8(symbol.name, "a symbol's name"));
  if (symbol.min < 0 || symbol.example < symbol.min || symbol.max < symbol.example ||
      symbol.max > kMaxElements) {
    return invalid("symbol ", quote(symbol.name), " has minimum ", symbol.min, ", example ", symbol.example,
                   " and maximum ", symbol.max, ", which should be in that order between 0 and ",
                   kMaxElements);
  }
  return {};
}

Status check_spec(const Program& program, const TensorSpec& spec) {
  for (const Size& size : spec.shape) {
    if (size.is_fixed()) continue;
    if (size.symbol < 0 || size.symbol >= std::ssize(program.symbols)) {
      return invalid("a size uses symbol ", size.symbol, ", but there are ", program.symbols.size());
    }
    // Within these bounds, working out a size cannot overflow.
    if (size.scale < 1 || size.scale > kMaxElements)
      return invalid("a size has scale ", size.scale, ", which is out of range");
    if (size.constant < -kMaxElements || size.constant > kMaxElements)
      return invalid("a size has constant ", size.constant, ", which is out of range");
  }
  RP_TRY(checked_element_count(example_shape(program, spec)));
  return {};
}

// Tracks which of a program's values have been defined so far.
class Definitions {
 public:
  explicit Definitions(size_t count) : defined_(count) {}

  Status define(ValueRef value) {
    if (!in_range(value)) {
      return invalid("value %", value.index, " is out of range; the program has ", defined_.size(),
                     " values");
    }
    if (defined_[value.index]) return invalid("value %", value.index, " is defined twice");
    defined_[value.index] = true;
    return {};
  }

  Status use(ValueRef value) const {
    if (in_range(value) && defined_[value.index]) return {};
    return invalid("value %", value.index, " is used before it is defined");
  }

 private:
  bool in_range(ValueRef value) const { return value.index >= 0 && value.index < std::ssize(defined_); }

  std::vector<bool> defined_;
};

Status check_argument(const Argument& argument, const Definitions& values, int depth) {
  if (const auto* value = std::get_if<ValueRef>(&argument.value)) return values.use(*value);
  if (const auto* string = std::get_if<std::string>(&argument.value))
    return check_utf8(*string, "an argument");
  if (const auto* items = std::get_if<Argument::List>(&argument.value)) {
    if (depth == kMaxListDepth) return invalid("lists nest deeper than the limit of ", kMaxListDepth);
    for (const Argument& item : *items) RP_TRY(check_argument(item, values, depth + 1));
  }
  return {};
}

Status check_operation(const Operation& operation, Definitions& values) {
  if (operation.op.empty()) return invalid("the operator has no name");
  RP_TRY(check_utf8(operation.module, "the module's path"));
  RP_TRY(check_utf8(operation.source, "the source line"));
  std::unordered_set<std::string_view> names;
  for (const auto& [name, argument] : operation.arguments) {
    RP_TRY(check_utf8(name, "an argument's name"));
    if (name.empty() && !names.empty()) return invalid("an unnamed argument follows a named one");
    if (!name.empty() && !names.insert(name).second)
      return invalid("argument ", quote(name), " is given twice");
    RP_TRY(check_argument(argument, values, 0));
  }
  for (const ValueRef result : operation.results) RP_TRY(values.define(result));
  return {};
}

// The checks that need only the one program.
Status validate_program(const Program& program) {
  for (const Symbol& symbol : program.symbols) RP_TRY(check_symbol(symbol));
  Definitions values(value_count(program));
  for (const ProgramInput& input : program.inputs) {
    RP_TRY(check_utf8(input.name, "an input's name"));
    Status status = check_spec(program, input.spec);
    if (status.ok()) status = values.define(input.value);
    if (!status.ok()) return status.error().within("input ", quote(input.name));
  }
  for (size_t i = 0; i < program.operations.size(); ++i) {
    const Operation& operation = program.operations[i];
    RP_TRY(check_utf8(operation.op, "an operator's name"));
    const Status status = check_operation(operation, values);
    if (!status.ok()) return status.error().within("operation ", i, " ", quote(operation.op));
  }
  if (program.outputs.empty()) return invalid("there is no output");
  for (const ProgramOutput& output : program.outputs) {
    RP_TRY(check_utf8(output.name, "an output's name"));
    Status status = check_spec(program, output.spec);
    if (status.ok()) status = values.use(output.value);
    if (!status.ok()) return status.error().within("output ", quote(output.name));
  }
  return {};
}

// A state dict holds a copy under each alias, so aliases could make a small file fill the memory.
constexpr uint64_t kMaxAliasGrowth = 64;
constexpr uint64_t kFreeAliasBytes = uint64_t{16} << 20U;

using StateIndex = std::unordered_map<std::string_view, const StateTensor*>;

Status claim_name(const std::string& name, std::unordered_set<std::string_view>& taken) {
  RP_TRY(check_utf8(name, "a tensor's name"));
  // The safetensors format reserves "__metadata__".
  if (name.empty() || name == "__metadata__") return invalid("a tensor cannot be named ", quote(name));
  if (!taken.insert(name).second) return invalid("two tensors are named ", quote(name));
  return {};
}

Status check_packing(const StateTensor& state) {
  RP_TRY(validate(*state.packing));
  if (state.kind != StateKind::kParameter || state.trainable)
    return invalid("only a frozen parameter can be reduced");
  if (state.value.dtype() != DType::kUInt8 || state.value.size() != state.packing->bytes())
    return invalid("it needs ", state.packing->bytes(), " packed bytes");
  return {};
}

Result<StateIndex> index_state(const std::vector<StateTensor>& tensors) {
  StateIndex index;
  std::unordered_set<std::string_view> taken;
  uint64_t own_bytes = 0;
  uint64_t alias_bytes = 0;
  for (const StateTensor& state : tensors) {
    RP_TRY(claim_name(state.name, taken));
    for (const std::string& alias : state.aliases) RP_TRY(claim_name(alias, taken));
    RP_TRY(checked_element_count(state.value.shape()).within(quote(state.name)));
    if (state.trainable && (state.kind != StateKind::kParameter || !is_floating(state.value.dtype()))) {
      return invalid(quote(state.name), " is marked trainable, but is not a floating-point parameter");
    }
    if (state.packing) RP_TRY(check_packing(state).within(quote(state.name)));
    own_bytes += state.value.bytes().size();
    alias_bytes += state.value.bytes().size() * state.aliases.size();
    index.emplace(state.name, &state);
  }
  if (alias_bytes > kMaxAliasGrowth * own_bytes + kFreeAliasBytes) {
    return invalid("tied names make the state dict larger than the limit of ", kMaxAliasGrowth,
                   " times its tensors");
  }
  return index;
}

// The tensor that an input or output names, which must have its type and shape.
template <class Entry>
Result<const StateTensor*> state_of(const Program& program, const Entry& entry, const StateIndex& index) {
  const auto found = index.find(entry.name);
  if (found == index.end()) return invalid("the model has no tensor named ", quote(entry.name));
  const StateTensor& value = *found->second;
  if (entry.spec.dtype != value.dtype() || !std::ranges::all_of(entry.spec.shape, &Size::is_fixed) ||
      example_shape(program, entry.spec) != value.shape()) {
    return invalid(quote(entry.name), " is ", describe(program, entry.spec), " here, but the model holds ",
                   value.dtype(), value.shape());
  }
  return found->second;
}

Status check_state_use(const Program& program, const StateIndex& index) {
  for (const ProgramInput* input : inputs_of(program, InputRole::kState))
    RP_TRY(state_of(program, *input, index));
  std::unordered_set<const StateTensor*> written;
  for (const ProgramOutput& output : program.outputs) {
    const bool is_gradient = output.role == OutputRole::kGradient;
    if (!is_gradient && output.role != OutputRole::kStateUpdate) continue;
    const StateTensor* state = RP_TRY(state_of(program, output, index));
    if (is_gradient && state->kind != StateKind::kParameter) {
      return invalid(quote(output.name), " has a gradient, but is not a parameter");
    }
    if (!is_gradient && state->kind != StateKind::kBuffer && state->kind != StateKind::kTransient) {
      return invalid(quote(output.name), " is updated, but is not a buffer");
    }
    if (!written.insert(state).second) return invalid("two outputs are for ", quote(output.name));
  }
  return {};
}

Status check_program(const Program& program, const StateIndex& index) {
  RP_TRY(validate_program(program));
  RP_TRY(check_state_use(program, index));
  const std::vector<const ProgramOutput*> losses = outputs_of(program, OutputRole::kLoss);
  if (losses.size() > 1) return invalid("there are ", losses.size(), " losses; the limit is one");
  if (losses.empty()) {
    if (!outputs_of(program, OutputRole::kGradient).empty())
      return invalid("there are gradients but no loss");
    return {};
  }
  const TensorSpec& loss = losses.front()->spec;
  if (!is_floating(loss.dtype) || !std::ranges::all_of(loss.shape, &Size::is_fixed) ||
      element_count(example_shape(program, loss)) != 1) {
    return invalid("the loss should be one floating-point number, but is ", describe(program, loss));
  }
  return {};
}

// Each program numbers its own symbols, so only types and ranks can be compared.
template <class Given, class Wanted>
Status check_alike(const std::vector<Given>& given, const std::vector<Wanted>& wanted,
                   std::string_view what) {
  if (given.size() != wanted.size()) {
    return invalid("it has ", given.size(), " ", what, ", but should have ", wanted.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const TensorSpec& a = given[i]->spec;
    const TensorSpec& b = wanted[i]->spec;
    if (a.dtype != b.dtype || a.shape.size() != b.shape.size()) {
      return invalid(quote(given[i]->name), " is ", a.dtype, " with ", a.shape.size(),
                     " dimensions, but should be ", b.dtype, " with ", b.shape.size());
    }
  }
  return {};
}

Status check_forward(const Model& model, const Program& program, const StateIndex& index) {
  RP_TRY(check_program(program, index));
  if (inputs_of(program, InputRole::kData).empty()) return invalid("it takes no data");
  if (!inputs_of(program, InputRole::kPrediction).empty())
    return invalid("only a loss program takes predictions");
  const std::vector<const ProgramInput*> targets = inputs_of(program, InputRole::kTarget);
  if (model.loss && !(targets.empty() && outputs_of(program, OutputRole::kLoss).empty())) {
    return invalid("it has targets or a loss, although the model has a loss program");
  }
  if (&program == &model.training) return {};

  const Program& training = model.training;
  RP_TRY(check_alike(inputs_of(program, InputRole::kData), inputs_of(training, InputRole::kData),
                     "data inputs"));
  if (!targets.empty()) RP_TRY(check_alike(targets, inputs_of(training, InputRole::kTarget), "targets"));
  if (!model.loss) return {};
  return check_alike(outputs_of(program, OutputRole::kOutput), outputs_of(training, OutputRole::kOutput),
                     "outputs");
}

Status check_loss(const Program& training, const Program& loss, const StateIndex& index) {
  RP_TRY(check_program(loss, index));
  if (!inputs_of(loss, InputRole::kData).empty()) return invalid("it takes data, which only the model may");
  if (loss.outputs.size() != 1 || loss.outputs[0].role != OutputRole::kLoss) {
    return invalid("its only output should be the loss");
  }
  return check_alike(inputs_of(loss, InputRole::kPrediction), outputs_of(training, OutputRole::kOutput),
                     "predictions");
}

Status check_description(const Model& model) {
  RP_TRY(check_utf8(model.name, "the model's name"));
  for (const auto& [key, value] : model.metadata) {
    RP_TRY(check_utf8(key, "a metadata key"));
    RP_TRY(check_utf8(value, "a metadata value"));
  }
  for (const Feature& feature : model.data.features) {
    if (feature.input >= data_inputs(model).size())
      return invalid("the column ", quote(feature.name), " is for input ", feature.input,
                     ", which is absent");
  }
  return validate(model.data);
}

}  // namespace

Status validate(const Model& model) {
  RP_TRY(check_description(model));
  const StateIndex index = RP_TRY(index_state(model.state).within("state"));
  RP_TRY(check_forward(model, model.training, index).within("training program"));
  if (model.evaluation) RP_TRY(check_forward(model, *model.evaluation, index).within("evaluation program"));
  if (model.loss) RP_TRY(check_loss(model.training, *model.loss, index).within("loss program"));
  if (!model.loss && !model.other_losses.empty())
    return invalid("there are other forms of the loss, but no loss");
  for (const Program& loss : model.other_losses)
    RP_TRY(check_loss(model.training, loss, index).within("loss program"));
  return {};
}

}  // namespace redpoll
