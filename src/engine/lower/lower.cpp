#include "engine/lower/lower.h"

#include <unordered_map>

#include "engine/lower/call.h"
#include "engine/lower/evaluation.h"
#include "engine/lower/operations.h"

namespace redpoll::lower {
namespace {

// The values of one program's symbols, as its inputs bind them one after another.
class Symbols {
 public:
  explicit Symbols(const Program& program) : program_(program), values_(program.symbols.size()) {}

  // Refuses a shape that does not fit the input, or that disagrees with an earlier one.
  Status bind(const ProgramInput& input, const Shape& shape) {
    std::optional<std::string> objection;
    if (shape.size() != input.spec.shape.size()) objection = "";
    for (size_t axis = 0; !objection && axis < shape.size(); ++axis)
      objection = bind_size(input.spec.shape[axis], shape[axis]);
    if (!objection) return {};
    return invalid(input.role == InputRole::kData ? "input " : "", quote(input.name), " should be ",
                   describe(program_, input.spec), ", but has shape ", shape, *objection);
  }

  // Symbols that are still unbound take their example values.
  Shape shape_of(const TensorSpec& spec) const {
    Shape shape;
    for (const Size& size : spec.shape) {
      const int64_t symbol =
          size.is_fixed() ? 0 : values_[size.symbol].value_or(program_.symbols[size.symbol].example);
      shape.push_back(size.constant + size.scale * symbol);
    }
    return shape;
  }

 private:
  // Why the size does not fit, which may be an empty string; nothing if it does.
  std::optional<std::string> bind_size(const Size& size, int64_t given) {
    if (size.is_fixed()) return given == size.constant ? std::nullopt : std::optional<std::string>("");
    if ((given - size.constant) % size.scale != 0) return "";
    const int64_t value = (given - size.constant) / size.scale;
    const Symbol& symbol = program_.symbols[size.symbol];
    std::optional<int64_t>& known = values_[size.symbol];
    if (known && *known != value) return text("; ", symbol.name, " is ", *known, " elsewhere in the batch");
    if (given == 0) return text(", which is empty; ", symbol.name, " must be at least 1");
    if (value < symbol.min) return text("; ", symbol.name, " must be at least ", symbol.min);
    if (value > symbol.max) return text("; ", symbol.name, " must be at most ", symbol.max);
    known = value;
    return std::nullopt;
  }

  const Program& program_;
  std::vector<std::optional<int64_t>> values_;
};

// The type that a parameter, buffer or constant has in the IR.
Type state_type(const StateTensor& state) { return {computed_as(state.dtype()), state.shape()}; }

// Lowers the forward program and then the loss into one graph.
class ModelLowering {
 public:
  ModelLowering(const Model& model, const Request& request) : model_(model), request_(request) {
    for (size_t i = 0; i < model.state.size(); ++i)
      state_index_.emplace(model.state[i].name, static_cast<int32_t>(i));
  }

  Result<Graph> run() && {
    RP_TRY(lower_program(request_.training || !model_.evaluation ? model_.training : *model_.evaluation));
    if (request_.with_loss && model_.loss) {
      RP_TRY(lower_program(request_.loss != nullptr ? *request_.loss : *model_.loss).within("the loss"));
    }
    if (!request_.with_loss)
      std::erase_if(graph_.outcomes, [](const Outcome& one) { return one.role == Role::kLoss; });
    return std::move(graph_);
  }

 private:
  Status lower_program(const Program& program) {
    Environment environment(value_count(program));
    Symbols symbols(program);
    graph_.current_origin = 0;
    // A target's shape is checked against the data's and the predictions', so it goes last.
    for (const InputRole role :
         {InputRole::kState, InputRole::kData, InputRole::kPrediction, InputRole::kTarget}) {
      size_t position = 0;
      for (const ProgramInput* input : inputs_of(program, role)) {
        const Value value = RP_TRY(lower_input(*input, position++, symbols));
        role == InputRole::kState ? environment.define_state(input->value, value)
                                  : environment.define(input->value, value);
      }
    }
    const size_t first_computed = graph_.value_count();
    RP_TRY(lower_operations(program, graph_, environment));
    for (const ProgramOutput& output : program.outputs) add_outcome(output, environment.read(output.value));
    for (const ProgramInput* input : inputs_of(program, InputRole::kState)) {
      const Value last = std::get<Value>(environment.read(input->value));
      if (static_cast<size_t>(last.id()) >= first_computed) update_state(input->name, last);
    }
    return {};
  }

  Result<Value> lower_input(const ProgramInput& input, size_t position, Symbols& symbols) {
    if (input.role == InputRole::kState) return state(state_index_.at(input.name));
    if (input.role == InputRole::kPrediction) {
      if (position >= predictions_.size())
        return invalid("it takes more predictions than the model has outputs");
      RP_TRY(symbols.bind(input, predictions_[position].shape()));
      return predictions_[position];
    }
    const size_t index = position + (input.role == InputRole::kTarget ? data_inputs(model_).size() : 0);
    const Shape shape =
        index < request_.shapes.size() ? request_.shapes[index] : symbols.shape_of(input.spec);
    RP_TRY(symbols.bind(input, shape));
    return graph_.add_one(
        Input{static_cast<int32_t>(index), input.name, {computed_as(input.spec.dtype), shape}});
  }

  Value state(int32_t index) {
    const StateTensor& tensor = model_.state[index];
    const Type type = state_type(tensor);
    const bool is_constant = tensor.kind == StateKind::kConstant;
    if (is_constant && tensor.value.size() == 1) {  // as a splat it takes part in constant folding
      const Tensor number(tensor.value.view(), DType::kFloat64);
      if (type.dtype != kInt || Tensor(number.view(), tensor.value.dtype()) == tensor.value) {
        return splat(graph_, number.as<double>()[0], type);
      }
    }
    State leaf{index, tensor.name, type, tensor.trainable, is_constant, tensor.packing};
    if (tensor.in_base() && !tensor.packing) leaf.packing = {.shape = type.shape};
    return graph_.add_one(std::move(leaf));
  }

  void add_outcome(const ProgramOutput& output, const Datum& datum) {
    require(std::holds_alternative<Value>(datum), "output ", quote(output.name), " is not a tensor");
    const Value value = std::get<Value>(datum);
    if (output.role == OutputRole::kOutput) {
      predictions_.push_back(value);
      graph_.outcomes.push_back({Role::kOutput, value.id()});
    } else if (output.role == OutputRole::kLoss) {
      require(value.count() == 1 && value.dtype() == kFloat, "the loss must be one float, but is ",
              value.type());
      graph_.outcomes.push_back({Role::kLoss, reshape(value, {}).id()});
    } else if (output.role == OutputRole::kStateUpdate) {
      update_state(output.name, value);
    } else if (model_.state[state_index_.at(output.name)].trainable) {
      add_state_outcome(Role::kGradient, output.name, value);
    }
  }

  void update_state(const std::string& name, Value value) {
    const StateTensor& tensor = model_.state[state_index_.at(name)];
    if (tensor.trainable || tensor.kind == StateKind::kConstant || tensor.packing)
      refuse_unsupported("changing ", quote(name), " in the forward pass");
    add_state_outcome(Role::kStateUpdate, name, cast(value, state_type(tensor).dtype));
  }

  void add_state_outcome(Role role, const std::string& name, Value value) {
    const int32_t index = state_index_.at(name);
    require_type(text("the result for ", quote(name)), value.type(), state_type(model_.state[index]));
    graph_.outcomes.push_back({role, value.id(), index});
  }

  const Model& model_;
  const Request& request_;
  std::unordered_map<std::string_view, int32_t> state_index_;
  Graph graph_;
  Values predictions_;
};

}  // namespace

Result<Graph> lower(const Model& model, const Request& request) {
  if (!request.training) RP_TRY(check_can_evaluate(model));
  try {
    return ModelLowering(model, request).run();
  } catch (const Refusal& refusal) {
    return refusal.error;
  }
}

}  // namespace redpoll::lower
