#include "formats/pte.h"

#include <unordered_set>

#include "formats/pte/calls.h"
#include "formats/pte/training.h"
#include "program/validate.h"

namespace redpoll {
namespace {

// An argument grows from 4 bytes to about 80, and a list's items are read once for each use.
constexpr uint64_t kMaxProgramGrowth = 64;
// What an input or output takes in memory, at the greatest rank.
constexpr uint64_t kEntryBytes = sizeof(ProgramInput) + kMaxRank * sizeof(Size);

std::string numbered(std::string_view word, size_t index) {
  return index == 0 ? std::string(word) : text(word, "_", index);
}

// The file does not say which inputs are labels. FLARE's, like PyTorch's own losses, take them last.
Status add_inputs(pte::Dataflow& flow, bool trains) {
  std::vector<int32_t> slots;
  for (const int32_t slot : numbers_of(flow.plan().inputs())) {
    // Any other input must equal what was seen at export, so it is read as a constant.
    if (RP_TRY(pte::value_at(flow.plan(), slot))->val_as_Tensor() != nullptr) slots.push_back(slot);
  }
  for (size_t i = 0; i < slots.size(); ++i) {
    const bool is_target = trains && i > 0 && i + 1 == slots.size();
    RP_TRY(is_target ? flow.add_input(slots[i], InputRole::kTarget, "target")
                     : flow.add_input(slots[i], InputRole::kData, numbered("input", i)));
  }
  return {};
}

Status add_outputs(pte::Dataflow& flow, const pte::Signature& signature) {
  const std::vector<int32_t> input_slots = numbers_of(flow.plan().inputs());
  const std::unordered_set<int32_t> inputs(input_slots.begin(), input_slots.end());
  bool lacks_loss = signature.trains;
  size_t count = 0;
  for (const int32_t slot : signature.user_outputs) {
    if (RP_TRY(pte::value_at(flow.plan(), slot))->val_as_Tensor() == nullptr) continue;
    if (lacks_loss && inputs.contains(slot)) continue;  // a mutated input, which stands before the loss
    RP_TRY(lacks_loss ? flow.add_output(slot, OutputRole::kLoss, "loss")
                      : flow.add_output(slot, OutputRole::kOutput, numbered("output", count++)));
    lacks_loss = false;
  }
  for (const pte::TrainedParameter& parameter : signature.parameters) {
    RP_TRY(flow.add_output(parameter.gradient, OutputRole::kGradient, std::string(parameter.name)));
  }
  return {};
}

Result<Model> read_method(const pte::Container& file, const pte::Signature& signature) {
  const pte::stored::ExecutionPlan& plan = *signature.plan;
  RP_TRY(pte::check_is_straight_line(plan));
  Allowance allowance(kMaxProgramGrowth * file.program_size());
  RP_TRY(allowance.spend((length_of(plan.inputs()) + length_of(plan.outputs())) * kEntryBytes));

  pte::Dataflow flow(file, plan);
  RP_TRY(add_inputs(flow, signature.trains).within("inputs"));
  for (const pte::TrainedParameter& parameter : signature.parameters) {
    RP_TRY(flow.add_parameter(parameter.value, parameter.name).within("parameter ", quote(parameter.name)));
  }
  RP_TRY(pte::translate_calls(flow, allowance));
  RP_TRY(add_outputs(flow, signature).within("outputs"));
  return std::move(flow).finish();
}

}  // namespace

Result<Model> read_pte(ByteView bytes) {
  const pte::Container file = RP_TRY(pte::Container::open(bytes));
  const pte::Signature signature = RP_TRY(pte::main_signature(file));
  Model model =
      RP_TRY(read_method(file, signature).within("method ", quote(view_of(signature.plan->name()))));
  RP_TRY(validate(model));
  return model;
}

}  // namespace redpoll
