#include "archives/exported/evaluation.h"

#include <algorithm>
#include <array>
#include <ranges>
#include <unordered_map>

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

// Stochastic depth, and dropout once decomposed, have no flag: they multiply by a random mask of zeros and
// ones. This finds the masks and takes them out.
class MaskRemover {
 public:
  void visit(Operation& operation) {
    std::string_view name = aten_name(operation);
    if (is_in_place(operation)) name.remove_suffix(1);
    if (operation.results.size() != 1) return;
    const int32_t result = operation.results[0].index;
    const ValueRef* self = argument_as<ValueRef>(operation, "self");
    const ValueRef* other = argument_as<ValueRef>(operation, "other");
    const double* number = argument_as<double>(operation, "other");

    if (name == "bernoulli") {
      // With a tensor of probabilities it is a model's own sampling, which evaluation keeps.
      if (const double* keep = argument_as<double>(operation, "p")) masks_[result] = *keep;
    } else if (name == "rand" || name == "rand_like") {
      shifted_uniforms_[result] = 0;
    } else if (self == nullptr) {
      return;
    } else if (name == "add" && number != nullptr && shifted_uniforms_.contains(self->index)) {
      shifted_uniforms_[result] = shifted_uniforms_[self->index] + *number;
    } else if (name == "floor" && shifted_uniforms_.contains(self->index)) {
      masks_[result] = shifted_uniforms_[self->index];
    } else if (is_mask(self) && (other == nullptr || is_mask(other))) {
      if (std::ranges::find(kMaskPreserving, name) != kMaskPreserving.end())
        masks_[result] = masks_[self->index];
    } else if (name == "div" && number != nullptr && !is_in_place(operation)) {
      quotients_[result] = {*self, *number};
    } else if ((name == "mul" || name == "add") &&
               (is_mask(self) || is_mask(other))) {  // alpha dropout adds too
      bypass(operation, is_mask(self) ? *other : *self, is_mask(self) ? *self : *other);
    }
  }

 private:
  static constexpr auto kMaskPreserving = std::to_array<std::string_view>(
      {"add", "mul", "div", "to", "_to_copy", "view", "reshape", "unsqueeze", "expand", "alias", "detach"});

  struct Quotient {
    ValueRef dividend;
    double divisor;
  };

  bool is_mask(const ValueRef* value) const { return value != nullptr && masks_.contains(value->index); }

  void bypass(Operation& operation, ValueRef signal, ValueRef mask) {
    // Some scale the signal and not the mask: x / keep * mask.
    const auto scaled = quotients_.find(signal.index);
    if (scaled != quotients_.end() && scaled->second.divisor == masks_[mask.index])
      signal = scaled->second.dividend;
    operation = unary(is_in_place(operation) ? "aten.alias.default" : "aten.clone.default", signal,
                      operation.results[0]);
  }

  std::unordered_map<int32_t, double> masks_;             // with the share that each keeps
  std::unordered_map<int32_t, double> shifted_uniforms_;  // floor(uniform + keep) is a mask
  std::unordered_map<int32_t, Quotient> quotients_;
};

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
  MaskRemover masks;
  for (Operation& operation : program.operations) {
    switch_flags_off(operation);
    masks.visit(operation);
  }
  if (program.operations == training.operations) return std::nullopt;
  std::erase_if(program.outputs, [](const ProgramOutput& output) {
    return output.role == OutputRole::kStateUpdate || output.role == OutputRole::kGradient;
  });
  drop_unused_operations(program);
  return program;
}

}  // namespace redpoll::exported
