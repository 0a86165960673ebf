#include "engine/lower/evaluation.h"

#include <algorithm>
#include <numeric>
#include <ranges>

#include "engine/lower/operation_facts.h"
#include "engine/lower/operations.h"
#include "engine/lower/table.h"

namespace redpoll::lower {
namespace {

// In the metadata of a model that only trains: the operation whose noise cannot be switched off.
constexpr const char* kTrainingNoiseKey = "redpoll.training_noise";

// ATen's schemas agree on these names, whether for dropout, recurrent layers, RReLU, norms or attention.
void switch_flags_off(Operation& operation) {
  const std::string_view name = aten_name(operation);
  const bool is_norm = name.find("batch_norm") != std::string_view::npos || name == "instance_norm";
  if (name.empty() || (is_norm && argument_as<ValueRef>(operation, "running_mean") == nullptr)) return;
  const auto set = [&](std::string_view parameter, const Argument& value) {
    const Argument* found = find_argument(operation, parameter);
    for (NamedArgument& given : operation.arguments) {
      if (&given.argument == found) given.argument = value;
    }
  };
  for (const std::string_view flag : {"train", "training", "use_input_stats"}) set(flag, {false});
  set("dropout_p", {0.0});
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

bool draws_random_numbers(const Operation& operation) {
  static const Table kRandom = [] {
    Table table;
    define_random(table);
    return table;
  }();
  std::string plain = operation.op;
  if (const size_t mark = plain.find("_."); mark != std::string::npos) plain.erase(mark, 1);  // in place
  return kRandom.find(operation.op) != nullptr || kRandom.find(plain) != nullptr;
}

// A random operation that an output or the loss depends on, or null.
const Operation* find_noise(Program& program) {
  // A view shares its elements, and so its noise, with the value that owns them.
  std::vector<int32_t> owners(value_count(program));
  std::iota(owners.begin(), owners.end(), 0);
  std::vector<const Operation*> causes(owners.size());
  const auto cause_of = [&](ValueRef value) -> const Operation*& { return causes[owners[value.index]]; };
  for (Operation& operation : program.operations) {
    const Operation* cause = draws_random_numbers(operation) ? &operation : nullptr;
    std::optional<ValueRef> first;
    for_each_operand(operation, [&](ValueRef& operand) {
      if (!first) first = operand;
      if (cause == nullptr) cause = cause_of(operand);
    });
    const Operator* entry = operator_of(operation);
    const bool gives_views = is_in_place(operation) || (entry != nullptr && entry->is_view);
    for (const ValueRef written : written_by(operation)) cause_of(written) = cause;
    for (const ValueRef result : operation.results) {
      if (gives_views && first) owners[result.index] = owners[first->index];
      cause_of(result) = cause;
    }
  }
  for (const ProgramOutput& output : program.outputs) {
    if (cause_of(output.value) != nullptr) return cause_of(output.value);
  }
  return nullptr;
}

}  // namespace

void derive_evaluation(Model& model, Program program) {
  for (Operation& operation : program.operations) switch_flags_off(operation);
  std::erase_if(program.outputs, [](const ProgramOutput& output) {
    return output.role == OutputRole::kStateUpdate || output.role == OutputRole::kGradient;
  });
  if (const Operation* noise = find_noise(program)) {
    model.metadata[kTrainingNoiseKey] = describe_operation(*noise);
  } else if (program.operations != model.training.operations) {
    drop_unused_operations(program);
    model.evaluation = std::move(program);
  }
}

Status check_can_evaluate(const Model& model) {
  const auto noise = model.metadata.find(kTrainingNoiseKey);
  if (noise == model.metadata.end()) return {};
  return invalid("this model trains, but cannot predict or be scored: ", noise->second,
                 " draws random numbers, and its file does not say what the module does in evaluation "
                 "mode; export the module with redpoll.export, which records both modes");
}

}  // namespace redpoll::lower
