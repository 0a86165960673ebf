#include "engine/compile/plan.h"

#include <algorithm>

#include "base/overloaded.h"

namespace redpoll::compile {
namespace {

std::string name_of(const Chain& chain) {
  std::vector<std::string> names;
  for (const Chain::Step& step : chain.steps) names.emplace_back(graph::name_of(step.function));
  if (chain.summed >= 0) names.emplace_back("sum");
  return join(names, "+");
}

std::string kernel_name(const graph::Primitive& primitive) {
  if (const auto* map = std::get_if<graph::Map>(&primitive))
    return text("integer_", graph::name_of(map->function));
  const auto* conv = std::get_if<graph::Conv>(&primitive);
  if (conv == nullptr || conv->pass == graph::ConvPass::kForward)
    return std::string(graph::name_of(primitive));
  return conv->pass == graph::ConvPass::kImageGradient ? "conv_image_gradient" : "conv_filter_gradient";
}

std::string describe(const Plan& plan, const std::vector<Access>& accesses) {
  std::vector<std::string> parts;
  for (const Access& access : accesses) {
    const Buffer& buffer = plan.buffers[access.buffer];
    std::string part = buffer.space == Space::kState
                           ? text("state", buffer.state)
                           : text(buffer.space == Space::kArena ? "@" : "constant@", buffer.offset);
    if (access.offset != 0) part += text("+", access.offset);
    parts.push_back(text(part, access.shape, access.is_row_major() ? "" : text("/", access.strides)));
  }
  return join(parts);
}

std::string describe(const Plan& plan, const std::vector<Instruction>& instructions) {
  std::string out;
  for (const Instruction& instruction : instructions) {
    const std::string& origin = plan.origins[instruction.origin];
    out += text("  ", describe(plan, instruction.outputs), " = ", name_of(instruction), "(",
                describe(plan, instruction.inputs), ")", origin.empty() ? "" : text("  # ", origin), "\n");
  }
  return out;
}

}  // namespace

Access permuted(Access access, const AxisOrder& order) {
  access.shape = graph::reordered(access.shape, order);
  access.strides = graph::reordered(access.strides, order);
  return access;
}

Access sliced(Access access, const graph::Range& range) {
  access.offset += range.start * access.strides[range.axis];
  access.shape[range.axis] = range.count;
  access.strides[range.axis] *= range.count > 1 ? range.step : 0;
  return access;
}

const Access* Instruction::indices() const {
  if (is<graph::Gather, graph::LogLikelihood, graph::FrozenRows, graph::FrozenLikelihood>())
    return &inputs[1];
  return is<graph::Scatter>() ? inputs.data() : nullptr;
}

int64_t Instruction::index_bound() const {
  if (const auto* gather = as<graph::Gather>()) return inputs[0].shape[gather->axis];
  if (const auto* scatter = as<graph::Scatter>()) return outputs[0].shape[scatter->axis];
  if (const auto* rows = as<graph::FrozenRows>()) return rows->packing.rows();
  if (const auto* layer = as<graph::FrozenLikelihood>()) return layer->packing.rows();
  return inputs[0].shape.back();
}

bool Plan::covers(const Access& access) const {
  return access.bytes() == buffers[access.buffer].bytes &&
         access.strides == dense_strides(access.shape, order_of(access.strides));
}

std::optional<float> Plan::number(const Access& access) const {
  const Tensor* content = buffers[access.buffer].content.get();
  if (content == nullptr || content->size() != 1 || content->dtype() != graph::kFloat) return std::nullopt;
  return content->as<float>()[0];
}

std::string name_of(const Instruction& instruction) {
  const Epilogue& epilogue = instruction.epilogue;
  const std::string name =
      std::visit(Overloaded{[](const Chain& chain) { return name_of(chain); },
                            [](const Copy&) { return std::string("copy"); },
                            [](const Update&) { return std::string("update"); },
                            [](const Measure&) { return std::string("measure"); },
                            [](const Narrow& one) { return std::string(one.widens ? "widen" : "narrow"); },
                            [](const graph::Primitive& primitive) { return kernel_name(primitive); }},
                 instruction.work);
  return text(instruction.unpools ? "unpool+" : "", name, epilogue.bias != Epilogue::kAbsent ? "+bias" : "",
              epilogue.addend != Epilogue::kAbsent ? "+add" : "", epilogue.relu ? "+relu" : "",
              epilogue.gate != Epilogue::kAbsent ? "+gate" : "", epilogue.update ? "+update" : "");
}

int64_t flops_of(const Instruction& instruction) {
  const std::vector<Access>& in = instruction.inputs;
  if (instruction.is<graph::FrozenLikelihood>()) return 4 * in[1].count() * in[3].count();
  if (instruction.is<graph::MatMul, graph::FrozenProduct>())
    return 2 * instruction.outputs[0].count() * in[0].shape.back();
  if (instruction.is<graph::Attention, graph::AttentionGradient>())
    return (instruction.is<graph::Attention>() ? 2 : 4) * in[0].shape.end()[-2] *
           (in[1].count() + in[2].count());
  const auto* conv = instruction.as<graph::Conv>();
  if (conv == nullptr) return 0;
  const bool makes_filter = conv->pass == graph::ConvPass::kFilterGradient;
  const Access& filter = makes_filter ? instruction.outputs[0] : in[1];
  return 2 * filter.count() * in[0].shape[0] * conv->window.height.output * conv->window.width.output;
}

std::string to_text(const Plan& plan) {
  std::string out = text("arena of ", plan.arena_bytes, " bytes\n");
  for (const PlanInput& input : plan.inputs)
    out += text("input ", input.name, ": ", describe(plan, {input.access}), "\n");
  if (!plan.setup.empty()) out += text("once:\n", describe(plan, plan.setup));
  out += text("each run:\n", describe(plan, plan.steps));
  for (const PlanOutcome& outcome : plan.outcomes)
    out += text("result: ", describe(plan, {outcome.access}), "\n");
  return out;
}

std::optional<Shape> common_refinement(Shape a, Shape b) {
  Shape finer;
  while (!a.empty() && !b.empty()) {
    const int64_t size = std::min(a.back(), b.back());
    for (Shape* shape : {&a, &b}) {
      if (shape->back() % size != 0) return std::nullopt;
      shape->back() /= size;
      if (shape->back() == 1) shape->pop_back();
    }
    finer.insert(finer.begin(), size);
  }
  return finer;
}

Access refined(const Access& access, const Shape& shape) {
  const std::optional<Strides> strides = reshaped_strides(access.shape, access.strides, shape);
  RP_CHECK(strides.has_value());  // splitting an axis is always a view
  return {access.buffer, access.offset, access.dtype, shape, *strides};
}

}  // namespace redpoll::compile
