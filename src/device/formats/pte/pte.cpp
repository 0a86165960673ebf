#include "device/formats/pte/pte.h"

#include <unordered_map>

#include "device/formats/pte/calls.h"
#include "device/formats/pte/constant_methods.h"
#include "device/formats/pte/training.h"
#include "engine/lower/evaluation.h"
#include "engine/model/validate.h"

namespace redpoll {
namespace {

// An argument grows from 4 bytes to about 80, and a list's items are read once for each use.
constexpr uint64_t kMaxProgramGrowth = 64;
// What an input or output takes in memory, at the greatest rank.
constexpr uint64_t kEntryBytes = sizeof(ProgramInput) + kMaxRank * sizeof(Size);

using Inputs = std::unordered_map<int32_t, ValueRef>;  // by slot

std::string numbered(std::string_view stem, size_t index) {
  return index == 0 ? std::string(stem) : text(stem, "_", index);
}

// The file does not say which inputs are labels. FLARE's, like PyTorch's own losses, take them last.
Result<Inputs> add_inputs(pte::Dataflow& flow, bool trains) {
  std::vector<int32_t> slots;
  for (const int32_t slot : numbers_of(flow.plan().inputs())) {
    // Any other input must equal what was seen at export, so it is read as a constant.
    if (RP_TRY(pte::value_at(flow.plan(), slot))->val_as_Tensor() != nullptr) slots.push_back(slot);
  }
  Inputs inputs;
  for (size_t i = 0; i < slots.size(); ++i) {
    const bool is_target = trains && i > 0 && i + 1 == slots.size();
    RP_TRY(is_target ? flow.add_input(slots[i], InputRole::kTarget, "target")
                     : flow.add_input(slots[i], InputRole::kData, numbered("input", i)));
    inputs[slots[i]] = RP_TRY(flow.read(slots[i]));
  }
  return inputs;
}

Status add_outputs(pte::Dataflow& flow, const pte::Signature& signature, Inputs inputs) {
  bool lacks_loss = signature.trains;
  size_t count = 0;
  for (const int32_t& slot : signature.user_outputs) {
    if (RP_TRY(pte::value_at(flow.plan(), slot))->val_as_Tensor() == nullptr) continue;
    // Each input that the method changes stands once before the module's own outputs.
    if (const auto input = inputs.extract(slot); !input.empty() && count == 0) {
      const bool is_last = &slot == &signature.user_outputs.back();
      if (lacks_loss || (!is_last && RP_TRY(flow.read(slot)) != input.mapped())) continue;
    }
    RP_TRY(lacks_loss ? flow.add_output(slot, OutputRole::kLoss, "loss")
                      : flow.add_output(slot, OutputRole::kOutput, numbered("output", count++)));
    lacks_loss = false;
  }
  for (const pte::TrainedParameter& parameter : signature.parameters) {
    RP_TRY(flow.add_output(parameter.gradient, OutputRole::kGradient, std::string(parameter.name)));
  }
  return {};
}

// Refuses what we cannot run, and gives the allowance for the method's calls.
Result<Allowance> check_method(const pte::Container& file, const pte::stored::ExecutionPlan& plan) {
  RP_TRY(pte::check_is_straight_line(plan));
  Allowance allowance(kMaxProgramGrowth * file.program_size());
  RP_TRY(allowance.spend((length_of(plan.inputs()) + length_of(plan.outputs())) * kEntryBytes));
  return allowance;
}

Result<Model> read_method(const pte::Container& file, const pte::Signature& signature,
                          const ExternalTensors& external) {
  const pte::stored::ExecutionPlan& plan = *signature.plan;
  if (pte::is_constant_method(plan)) {
    return unsupported("it only gives constants, which are in the metadata of any other method of the file");
  }
  Allowance allowance = RP_TRY(check_method(file, plan));
  pte::Dataflow flow(file, plan, external);
  Inputs inputs = RP_TRY(add_inputs(flow, signature.trains).within("inputs"));
  for (const pte::TrainedParameter& parameter : signature.parameters) {
    RP_TRY(flow.add_parameter(parameter.value, parameter.name).within("parameter ", quote(parameter.name)));
  }
  RP_TRY(pte::translate_calls(flow, allowance));
  RP_TRY(add_outputs(flow, signature, std::move(inputs)).within("outputs"));
  return std::move(flow).finish();
}

Result<Model> read_by_position(const pte::Container& file, const pte::stored::ExecutionPlan& plan,
                               const ExternalTensors& external) {
  Allowance allowance = RP_TRY(check_method(file, plan));
  pte::Dataflow flow(file, plan, external);
  const bool takes_tensors = !RP_TRY(add_inputs(flow, false).within("inputs")).empty();
  RP_TRY(pte::translate_calls(flow, allowance));
  size_t count = 0;
  for (const int32_t slot : numbers_of(plan.outputs())) {
    if (RP_TRY(pte::value_at(plan, slot))->val_as_Tensor() == nullptr) continue;
    RP_TRY(flow.add_output(slot, OutputRole::kOutput, numbered("output", count++)).within("outputs"));
  }
  Model model = RP_TRY(std::move(flow).finish());
  if (!takes_tensors) {
    const ValueRef unused{static_cast<int32_t>(value_count(model.training))};
    model.training.inputs.push_back({InputRole::kData, "nothing", unused, {DType::kFloat32, {{0}}}});
  }
  RP_TRY(validate(model));
  return model;
}

}  // namespace

Result<Model> read_pte(ByteView bytes, const PteReadOptions& options) {
  const pte::Container file = RP_TRY(pte::Container::open(bytes));
  const pte::Signature signature =
      RP_TRY(options.method.empty() ? pte::main_signature(file) : pte::signature_of(file, options.method));
  Model model = RP_TRY(read_method(file, signature, options.external)
                           .within("method ", quote(view_of(signature.plan->name()))));
  if (signature.trains) lower::derive_evaluation(model, model.training);
  for (const auto& [name, value] : RP_TRY(pte::constant_methods(file))) {
    model.metadata["constant." + name] = value;
  }
  RP_TRY(validate(model));
  return model;
}

Result<Model> read_whole_method(ByteView bytes, std::string_view method, const ExternalTensors& external) {
  const pte::Container file = RP_TRY(pte::Container::open(bytes));
  const pte::Signature signature = RP_TRY(pte::signature_of(file, method));
  return read_by_position(file, *signature.plan, external).within("method ", quote(method));
}

}  // namespace redpoll
