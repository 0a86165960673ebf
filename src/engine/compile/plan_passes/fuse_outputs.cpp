// Output fusion. An instruction writes its result straight to where a copy or a sum would take it:
//
//   t = exp(x); whole[:, :n] = copy(t)   ->   whole[:, :n] = exp(x)
//   t = multiply(x, x); y = sum(t)       ->   y = multiply+sum(x, x)
#include <algorithm>

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/dataflow.h"

namespace redpoll::compile {
namespace {

// With fewer contiguous elements than this at a time, copying the result afterwards is quicker.
constexpr int64_t kMinRun = 8;

// Marks the arena buffers in which copies write each element exactly once, as for a concatenation. In any
// other, something overwrites the copy later.
std::vector<bool> filled_by_copies(const Plan& plan) {
  std::vector<int64_t> bytes(plan.buffers.size());
  std::vector<bool> filled(plan.buffers.size(), true);
  for (const Instruction& instruction : plan.steps) {
    for (const Access& output : instruction.outputs) {
      bytes[output.buffer] += output.bytes();
      if (!instruction.is<Copy>()) filled[output.buffer] = false;
    }
  }
  for (size_t id = 0; id < filled.size(); ++id)
    filled[id] = filled[id] && plan.buffers[id].space == Space::kArena && bytes[id] == plan.buffers[id].bytes;
  return filled;
}

// `target` says where each element of the output's buffer goes, in the order of that buffer.
bool redirect_chain(Instruction& chain, size_t output, const Access& target, bool sums) {
  int& summed = std::get<Chain>(chain.work).summed;
  const std::optional<Shape> shape = common_refinement(chain.outputs[output].shape, target.shape);
  if (!shape || (sums && summed >= 0)) return false;
  if (sums) summed = static_cast<int>(output);
  chain.outputs[output] = target;
  for (Access& input : chain.inputs) input = refined(input, *shape);
  for (Access& one : chain.outputs) one = refined(one, *shape);
  return true;
}

bool redirect_matrices(Instruction& writer, size_t output, const Access& target) {
  const Epilogue& epilogue = writer.epilogue;
  const bool is_plain_product = writer.is<graph::MatMul>() && epilogue.addend == Epilogue::kAbsent &&
                                epilogue.gate == Epilogue::kAbsent;
  if (!is_plain_product && !writer.is<graph::AttentionGradient>()) return false;
  Access& written = writer.outputs[output];
  const AxisOrder order = order_of(written.strides);
  const std::optional<Strides> strides =
      reshaped_strides(target.shape, target.strides, permuted(written, order).shape);
  if (!strides) return false;
  written.buffer = target.buffer;
  written.offset = target.offset;
  for (size_t i = 0; i < order.size(); ++i) written.strides[order[i]] = (*strides)[i];
  return written.strides.back() == 1;
}

// Tries to fuse the copy or the sum at `position` into the instruction that writes its input.
void redirect(Plan& plan, Dataflow& flow, size_t position, bool sums) {
  const Access& source = plan.steps[position].inputs[0];
  const Access& result = plan.steps[position].outputs[0];
  const std::optional<size_t> writer = flow.sole_writer(source.buffer);
  if (!writer || source.dtype == graph::kInt || source.count() == 1 || !flow.is_private_to(source, position))
    return;
  const LoopNest runs = LoopNest::over(source.shape, {result.strides}, order_of(source.strides));
  if (runs.strides[0].back() > 1 || runs.sizes.back() < kMinRun) return;

  Instruction fused = plan.steps[*writer];
  const auto output = static_cast<size_t>(std::ranges::find(fused.outputs, source.buffer, &Access::buffer) -
                                          fused.outputs.begin());
  const Access& written = fused.outputs[output];
  const Access target{result.buffer, result.offset, graph::kFloat, runs.sizes, runs.strides[0]};
  if (!plan.covers(written)) return;
  const bool redirected = fused.is<Chain>()
                              ? written.is_row_major() && redirect_chain(fused, output, target, sums)
                              : !sums && redirect_matrices(fused, output, target);
  if (redirected) flow.merge(*writer, position, std::move(fused));
}

// Buffer aliasing: a buffer that is copied into part of another, with the same strides, can be that part from
// the start, whoever else reads it.
void nest_buffers(Plan& plan, const std::vector<bool>& filled) {
  struct Nesting {
    BufferId within = -1;
    int64_t offset = 0;
  };
  std::vector<Nesting> nestings(plan.buffers.size());
  const auto move = [&](Access& access) {
    const Nesting nesting = nestings[access.buffer];
    if (nesting.within < 0) return;
    access.buffer = nesting.within;
    access.offset += nesting.offset;
  };
  // Backwards, so that the target's own nesting is known already.
  for (auto step = plan.steps.rbegin(); step != plan.steps.rend(); ++step) {
    if (!step->is<Copy>()) continue;
    const Access& source = step->inputs[0];
    Access target = step->outputs[0];
    const bool is_free =
        plan.buffers[source.buffer].space == Space::kArena && nestings[source.buffer].within < 0;
    if (!is_free || !filled[target.buffer] || source.strides != target.strides || !plan.covers(source))
      continue;
    move(target);
    nestings[source.buffer] = {target.buffer, target.offset};
    step->outputs.clear();
  }
  std::erase_if(plan.steps, [](const Instruction& step) { return step.outputs.empty(); });
  for (Instruction& step : plan.steps) {
    for (Access& input : step.inputs) move(input);
    for (Access& output : step.outputs) move(output);
  }
  for (PlanInput& input : plan.inputs) move(input.access);
  for (PlanOutcome& outcome : plan.outcomes) move(outcome.access);
}

}  // namespace

void fuse_outputs(Plan& plan) {
  const std::vector<bool> filled = filled_by_copies(plan);
  Dataflow flow(plan);
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    const Instruction& instruction = plan.steps[position];
    const auto* reduce = instruction.as<graph::Reduce>();
    const bool sums = reduce != nullptr && reduce->kind == graph::Reduction::kSum;
    if (sums || (instruction.is<Copy>() && filled[instruction.outputs[0].buffer]))
      redirect(plan, flow, position, sums);
  }
  flow.finish();
  nest_buffers(plan, filled);
}

}  // namespace redpoll::compile
