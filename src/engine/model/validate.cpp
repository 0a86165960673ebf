#include "engine/model/validate.h"

#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/utf8.h"
#include "engine/model/validate_program.h"

namespace redpoll {
namespace {

// A state dict holds a copy under each alias, so aliases could make a small file fill the memory.
constexpr uint64_t kMaxAliasGrowth = 64;
constexpr uint64_t kFreeAliasBytes = uint64_t{16} << 20U;

using StateIndex = std::unordered_map<std::string_view, const StateTensor*>;

Status claim_name(const std::string& name, std::unordered_set<std::string_view>& taken) {
  RP_TRY(check_utf8(name, "a tensor's name"));
  // Safetensors keeps the second for itself.
  if (name.empty() || name == "__metadata__") return invalid("a tensor cannot be named ", quote(name));
  if (!taken.insert(name).second) return invalid("two tensors are named ", quote(name));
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
  const Tensor& value = found->second->value;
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

// Two programs number their symbols apart, so only types and ranks can be compared.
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
