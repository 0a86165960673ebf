#include "engine/compile/plan_passes/split_axes.h"

#include <algorithm>

namespace redpoll::compile {
namespace {

using namespace graph;
constexpr int kWhole = Division::kWhole;

template <class... Kinds>
bool is_any(const Instruction& instruction) {
  return ((instruction.as<Kinds>() != nullptr) || ...);
}

int outermost_axis(const Access& access) {
  return static_cast<int>(std::ranges::max_element(access.strides) - access.strides.begin());
}

Division all_along(const Instruction& instruction, int axis) {
  return {std::vector(instruction.inputs.size(), axis), std::vector(instruction.outputs.size(), axis)};
}

std::optional<Division> of_product(const Plan& plan, const Instruction& product) {
  Division division = all_along(product, 0);
  const Access& left = product.inputs[0];
  if (left.shape.size() > 2) return division;
  if (spans_buffer(plan, left, 0)) {
    division.inputs[1] = kWhole;
    return division;
  }
  if (product.epilogue != Epilogue() || !spans_buffer(plan, left, 1)) return std::nullopt;
  return Division{{1, 0}, {kWhole}};
}

std::optional<Division> of_normalization(const Instruction& norm) {
  const bool is_gradient = norm.as<NormalizeGradient>() != nullptr;
  Division division = all_along(norm, 0);
  division.inputs[2] = kWhole;
  if (is_gradient) {
    division.outputs[1] = division.outputs[2] = kWhole;
  } else {
    division.inputs[1] = kWhole;
  }
  if (norm.inputs[0].shape[0] > 1) return division;
  // The rows of a batch norm are independent once its statistics are known.
  if (norm.as<Renormalize>() == nullptr) return std::nullopt;
  division.inputs[0] = division.outputs[0] = 1;
  division.inputs[3] = division.inputs[4] = kWhole;
  return division;
}

std::optional<Division> of_reduction(const Instruction& reduction, Reduction kind) {
  Division division = all_along(reduction, outermost_axis(reduction.inputs[0]));
  const Access& result = reduction.outputs[0];
  if (result.shape[division.outputs[0]] > 1) return division;
  if (kind != Reduction::kSum || result.dtype != kFloat) return std::nullopt;
  division.outputs[0] = kWhole;
  return division;
}

std::optional<Division> by_kind(const Plan& plan, const Instruction& instruction) {
  const Access& result = instruction.outputs[0];
  if (instruction.as<MatMul>() != nullptr) return of_product(plan, instruction);
  if (is_any<Normalize, Renormalize, NormalizeGradient>(instruction)) return of_normalization(instruction);
  if (const auto* reduce = instruction.as<Reduce>()) return of_reduction(instruction, reduce->kind);
  if (std::holds_alternative<Chain>(instruction.work)) return all_along(instruction, 0);
  if (std::holds_alternative<Copy>(instruction.work) || is_any<Map, Cast, Uniform>(instruction))
    return all_along(instruction, outermost_axis(result));

  Division division = all_along(instruction, 0);
  if (const auto* conv = instruction.as<Conv>()) {
    (conv->pass == ConvPass::kFilterGradient ? division.outputs[0] : division.inputs[1]) = kWhole;
    return division;
  }
  if (const auto* gather = instruction.as<Gather>()) {
    if (gather->axis == 0) division.inputs[0] = kWhole;
    return division;
  }
  const size_t rank = instruction.inputs[0].shape.size();
  const bool has_rows = rank > 1 && is_any<MaxPool, MaxUnpool, Softmax, LogLikelihood>(instruction);
  const bool has_heads = rank > 2 && is_any<Attention, AttentionGradient>(instruction);
  return has_rows || has_heads ? std::optional(division) : std::nullopt;
}

// Operands that are laid out as the result are cut where it is.
bool divide_epilogue(const Plan& plan, const Instruction& instruction, Division& division) {
  const Epilogue& epilogue = instruction.epilogue;
  if (epilogue.bias != Epilogue::kAbsent) division.inputs[epilogue.bias] = kWhole;
  for (const int operand : {epilogue.addend, epilogue.gate}) {
    if (operand == Epilogue::kAbsent) continue;
    const Access& result = instruction.outputs[0];
    if (!plan.covers(result) || !spans_buffer(plan, result, division.outputs[0])) return false;
    division.inputs[operand] = outermost_axis(instruction.inputs[operand]);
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
  const auto element = static_cast<int64_t>(size_of(stored_as(access.dtype)));
  return axis != kWhole && buffer.home == Home::kArena &&
         access.shape[axis] * access.strides[axis] * element == buffer.bytes;
}

bool is_summed(const Access& output, int axis) { return axis == kWhole || output.strides[axis] == 0; }

std::optional<Division> division_of(const Plan& plan, const Instruction& instruction, int64_t examples) {
  const Access& result = instruction.outputs[0];
  if (plan.buffers[result.buffer].home != Home::kArena || result.shape.empty()) return std::nullopt;
  std::optional<Division> division = by_kind(plan, instruction);
  if (!division || !divide_epilogue(plan, instruction, *division) ||
      !cuts_evenly(instruction.inputs, division->inputs, examples) ||
      !cuts_evenly(instruction.outputs, division->outputs, examples))
    return std::nullopt;
  // With one row left, a batch norm's kernel would take it for a layer norm.
  if (instruction.as<Renormalize>() != nullptr && result.shape[1] == examples) return std::nullopt;
  // Terms are added buffer to buffer, and random numbers are counted along one.
  for (size_t i = 0; i < instruction.outputs.size(); ++i) {
    Access own = instruction.outputs[i];
    if (!is_summed(own, division->outputs[i]) && instruction.as<Uniform>() == nullptr) continue;
    for (size_t axis = 0; axis < own.shape.size(); ++axis) {
      if (own.strides[axis] == 0) own.shape[axis] = 1;
    }
    if (!plan.covers(own)) return std::nullopt;
  }
  return division;
}

}  // namespace redpoll::compile
