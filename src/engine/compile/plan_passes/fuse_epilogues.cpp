// Epilogue fusion. A bias, a residual, a ReLU or its gradient is applied by the product, convolution or
// normalisation that produces its operand, while the result is still in a register:
//
//   t = matmul(x, w); u = add(t, b); y = relu(u)   ->   y = matmul+bias+relu(x, w, b)

#include "engine/compile/passes.h"
#include "engine/compile/plan_passes/dataflow.h"

namespace redpoll::compile {
namespace {

using graph::Function;

bool has_epilogue(const Instruction& instruction) {
  if (const auto* conv = instruction.as<graph::Conv>()) return conv->pass != graph::ConvPass::kFilterGradient;
  return instruction.is<graph::MatMul, graph::FrozenProduct, graph::Normalize, graph::Renormalize>();
}

// Whether `operand`, walked in the order of `result`'s memory, gives one value for each of its columns.
bool is_per_column(const Access& operand, const Access& result) {
  const int64_t columns = result.shape.back();
  const Shape matrix = {result.count() / columns, columns};
  return reshaped_strides(operand.shape, operand.strides, matrix) == Strides{0, columns > 1 ? 1 : 0};
}

// Appends the consumer to the producer's epilogue, if the epilogue's fixed order allows. The consumer's
// operand at `position` is the producer's result.
bool extend(const Plan& plan, Instruction& producer, const Instruction& consumer, size_t position) {
  Epilogue& epilogue = producer.epilogue;
  Function function = std::get<Chain>(consumer.work).steps[0].function;
  if (epilogue.gate != Epilogue::kAbsent || epilogue.relu) return false;
  if (function == Function::kCappedRelu || function == Function::kCappedGate) {
    epilogue.cap = plan.number(consumer.inputs.back()).value_or(0);
    if (epilogue.cap == 0) return false;
    function = function == Function::kCappedRelu ? Function::kRelu : Function::kGate;
  }
  if (function == Function::kRelu) {
    epilogue.relu = true;
    return true;
  }
  if (function != Function::kAdd && (function != Function::kGate || position != 0)) return false;
  const Access& other = consumer.inputs[1 - position];
  if (other.buffer == producer.outputs[0].buffer) return false;

  int* field = nullptr;
  if (function == Function::kGate && other.is_row_major()) field = &epilogue.gate;
  if (function == Function::kAdd && epilogue.addend == Epilogue::kAbsent) {
    if (epilogue.bias == Epilogue::kAbsent && is_per_column(other, producer.outputs[0])) {
      field = &epilogue.bias;
    } else if (other.is_row_major()) {
      field = &epilogue.addend;
    }
  }
  if (field == nullptr) return false;
  *field = static_cast<int>(producer.inputs.size());
  producer.inputs.push_back(other);
  return true;
}

// Tries to fuse the instruction at `position` into the producer of one of its operands.
bool absorb(Plan& plan, Dataflow& flow, size_t position, size_t operand) {
  const Instruction& consumer = plan.steps[position];
  const Access& input = consumer.inputs[operand];
  const std::optional<size_t> writer = flow.sole_writer(input.buffer);
  if (!writer || !has_epilogue(plan.steps[*writer]) || plan.steps[*writer].outputs[0].buffer != input.buffer)
    return false;
  if (!input.is_row_major() || !flow.is_private_to(input, position)) return false;

  Instruction fused = plan.steps[*writer];
  if (!extend(plan, fused, consumer, operand)) return false;
  fused.outputs[0].buffer = consumer.outputs[0].buffer;
  if (flow.is_ready_before(fused.inputs.back().buffer, *writer)) {
    flow.merge(*writer, position, std::move(fused));
  } else if (flow.can_move_down(*writer, position)) {
    fused.is_backward = consumer.is_backward;
    flow.merge(position, *writer, std::move(fused));
  } else {
    return false;
  }
  return true;
}

}  // namespace

void fuse_epilogues(Plan& plan) {
  Dataflow flow(plan);
  for (size_t position = 0; position < plan.steps.size(); ++position) {
    if (!plan.steps[position].is<Chain>()) continue;
    const size_t operands = plan.steps[position].inputs.size();
    for (size_t operand = 0; operand < operands; ++operand) {
      if (absorb(plan, flow, position, operand)) break;
    }
  }
  flow.finish();
}

}  // namespace redpoll::compile
