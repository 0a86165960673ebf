#include "engine/compile/plan_passes/split_axes.h"

#include <algorithm>

namespace redpoll::compile {
namespace {

using namespace graph;
constexpr int kWhole = SplitAxes::kWhole;

int outermost_axis(const Access& access) {
  return static_cast<int>(std::ranges::max_element(access.strides) - access.strides.begin());
}

SplitAxes all_along(const Instruction& instruction, int axis) {
  return {std::vector(instruction.inputs.size(), axis), std::vector(instruction.outputs.size(), axis)};
}

std::optional<SplitAxes> of_product(const Plan& plan, const Instruction& product) {
  SplitAxes split = all_along(product, 0);
  const Access& left = product.inputs[0];
  if (left.shape.size() > 2) return split;
  if (spans_buffer(plan, left, 0)) {
    split.inputs[1] = kWhole;
    return split;
  }
  if (product.epilogue != Epilogue() || !spans_buffer(plan, left, 1)) return std::nullopt;
  return SplitAxes{{1, 0}, {kWhole}};
}

std::optional<SplitAxes> of_normalization(const Instruction& norm) {
  const bool is_gradient = norm.is<NormalizeGradient>();
  SplitAxes split = all_along(norm, 0);
  split.inputs[2] = kWhole;
  if (is_gradient) {
    split.outputs[1] = split.outputs[2] = kWhole;
  } else {
    split.inputs[1] = kWhole;
  }
  if (norm.inputs[0].shape[0] > 1) return split;
  // The rows of a batch norm are independent once its statistics are known.
  if (!norm.is<Renormalize>()) return std::nullopt;
  split.inputs[0] = split.outputs[0] = 1;
  split.inputs[3] = split.inputs[4] = kWhole;
  return split;
}

std::optional<SplitAxes> of_reduction(const Instruction& reduction, Reduction kind) {
  SplitAxes split = all_along(reduction, outermost_axis(reduction.inputs[0]));
  const Access& result = reduction.outputs[0];
  if (result.shape[split.outputs[0]] > 1) return split;
  if (kind != Reduction::kSum || result.dtype != kFloat) return std::nullopt;
  split.outputs[0] = kWhole;
  return split;
}

std::optional<SplitAxes> by_kind(const Plan& plan, const Instruction& instruction) {
  const Access& result = instruction.outputs[0];
  if (instruction.is<MatMul>()) return of_product(plan, instruction);
  if (instruction.is<Normalize, Renormalize, NormalizeGradient>()) return of_normalization(instruction);
  if (const auto* reduce = instruction.as<Reduce>()) return of_reduction(instruction, reduce->kind);
  if (instruction.is<Chain>()) return all_along(instruction, 0);
  if (instruction.is<Copy, Map, Cast, Uniform>()) return all_along(instruction, outermost_axis(result));

  SplitAxes split = all_along(instruction, 0);
  if (const auto* conv = instruction.as<Conv>()) {
    (conv->pass == ConvPass::kFilterGradient ? split.outputs[0] : split.inputs[1]) = kWhole;
    return split;
  }
  if (instruction.is<FrozenProduct, FrozenRows, FrozenLikelihood>()) {
    const size_t weight = instruction.is<FrozenRows>() ? 0 : instruction.is<FrozenProduct>() ? 1 : 3;
    split.inputs[weight] = kWhole;
    if (instruction.is<FrozenLikelihood>()) split.inputs.back() = kWhole;
    return split;
  }
  if (const auto* gather = instruction.as<Gather>()) {
    if (gather->axis == 0) split.inputs[0] = kWhole;
    return split;
  }
  const size_t rank = instruction.inputs[0].shape.size();
  const bool has_rows = rank > 1 && instruction.is<MaxPool, MaxUnpool, Softmax, LogLikelihood, Rotary>();
  const bool has_heads = rank > 2 && instruction.is<Attention, AttentionGradient>();
  return has_rows || has_heads ? std::optional(split) : std::nullopt;
}

// The epilogue's operands that are laid out as the result are split as it is.
bool split_epilogue(const Plan& plan, const Instruction& instruction, SplitAxes& split) {
  const Epilogue& epilogue = instruction.epilogue;
  if (epilogue.bias != Epilogue::kAbsent) split.inputs[epilogue.bias] = kWhole;
  for (const int operand : {epilogue.addend, epilogue.gate}) {
    if (operand == Epilogue::kAbsent) continue;
    const Access& result = instruction.outputs[0];
    if (!plan.covers(result) || !spans_buffer(plan, result, split.outputs[0])) return false;
    split.inputs[operand] = outermost_axis(instruction.inputs[operand]);
  }
  return true;
}

bool cuts_evenly(const std::vector<Access>& accesses, const std::vector<int>& axes, int64_t examples) {
  for (size_t i = 0; i < accesses.size(); ++i) {
    if (axes[i] == kWhole) continue;
    const Shape& shape = accesses[i].shape;
    if (axes[i] >= std::ssize(shape) || shape[axes[i]] % examples != 0) return false;
  }
  return true;
}

}  // namespace

bool spans_buffer(const Plan& plan, const Access& access, int axis) {
  const Buffer& buffer = plan.buffers[access.buffer];
  return axis != kWhole && buffer.space == Space::kArena &&
         access.shape[axis] * access.strides[axis] * element_bytes(access.dtype) == buffer.bytes;
}

bool is_summed(const Access& output, int axis) { return axis == kWhole || output.strides[axis] == 0; }

std::optional<SplitAxes> split_axes_of(const Plan& plan, const Instruction& instruction, int64_t examples) {
  const Access& result = instruction.outputs[0];
  if (plan.buffers[result.buffer].space != Space::kArena || result.shape.empty()) return std::nullopt;
  std::optional<SplitAxes> split = by_kind(plan, instruction);
  if (!split || !split_epilogue(plan, instruction, *split) ||
      !cuts_evenly(instruction.inputs, split->inputs, examples) ||
      !cuts_evenly(instruction.outputs, split->outputs, examples))
    return std::nullopt;
  // With one row left, a batch norm's kernel would take it for a layer norm.
  if (instruction.is<Renormalize>() && result.shape[1] == examples) return std::nullopt;
  // The pieces' results are added buffer to buffer, and random numbers are counted along a buffer, so those
  // outputs must cover theirs.
  for (size_t i = 0; i < instruction.outputs.size(); ++i) {
    Access own = instruction.outputs[i];
    if (!is_summed(own, split->outputs[i]) && !instruction.is<Uniform>()) continue;
    for (size_t axis = 0; axis < own.shape.size(); ++axis) {
      if (own.strides[axis] == 0) own.shape[axis] = 1;
    }
    if (!plan.covers(own)) return std::nullopt;
  }
  return split;
}

}  // namespace redpoll::compile
