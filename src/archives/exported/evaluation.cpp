#include "archives/exported/evaluation.h"

#include <algorithm>
#include <ranges>

#include "archives/exported/mask_remover.h"
#include "archives/exported/operation_facts.h"

namespace redpoll::exported {
namespace {

// ATen's schemas agree on these names, whether for dropout, recurrent layers, RReLU, norms or attention.
void switch_flags_off(Operation& operation) {
  const std::string_view name = aten_name(operation);
  const bool is_norm = name.find("batch_norm") != std::string_view::npos || name == "instance_norm";
  if (name.empty() || (is_norm && argument_as<ValueRef>(operation, "running_mean") == nullptr)) return;
  for (auto& [key, argument] : operation.arguments) {
    if (key == "train" || key == "training" || key == "use_input_stats") argument = {false};
    if (key == "dropout_p") argument = {0.0};
  }
}

// A backward graph must go: it would not fit the statistics of evaluation.
void drop_unused_operations(Program& program) {
  std::vector<bool> used(value_count(program));
  for (const ProgramOutput& output : program.outputs) used[output.value.index] = true;
  std::vector<Operation> kept;
  for (Operation& operation : std::views::reverse(program.operations)) {
    const bool is_used =
        std::ranges::any_of(operation.results, [&](ValueRef value) { return used[value.index]; });
    if (!is_used && !operation.results.empty() && !is_in_place(operation) && written_by(operation).empty())
      continue;
    for_each_operand(operation, [&](ValueRef& operand) { used[operand.index] = true; });
    kept.push_back(std::move(operation));
  }
  std::ranges::reverse(kept);
  program.operations = std::move(kept);

  std::vector<ValueRef> renumbered(used.size());
  int32_t count = 0;
  const auto define = [&](ValueRef& value) { value = renumbered[value.index] = {count++}; };
  for (ProgramInput& input : program.inputs) define(input.value);
  for (Operation& operation : program.operations) {
    for_each_operand(operation, [&](ValueRef& operand) { operand = renumbered[operand.index]; });
    std::ranges::for_each(operation.results, define);
  }
  for (ProgramOutput& output : program.outputs) output.value = renumbered[output.value.index];
}

}  // namespace

std::optional<Program> evaluation_of(const Program& training) {
  Program program = training;
  for (Operation& operation : program.operations) switch_flags_off(operation);
  remove_random_masks(program);
  if (program.operations == training.operations) return std::nullopt;
  std::erase_if(program.outputs, [](const ProgramOutput& output) {
    return output.role == OutputRole::kStateUpdate || output.role == OutputRole::kGradient;
  });
  drop_unused_operations(program);
  return program;
}

}  // namespace redpoll::exported
