#include "engine/compile/plan_passes/plan_builder.h"

#include <bit>

namespace redpoll::compile {

Access permuted(Access access, const AxisOrder& order) {
  const Access source = access;
  for (size_t i = 0; i < order.size(); ++i) {
    access.shape[i] = source.shape[order[i]];
    access.strides[i] = source.strides[order[i]];
  }
  return access;
}

Access sliced(Access access, const graph::Range& range) {
  access.offset += range.start * access.strides[range.axis];
  access.shape[range.axis] = range.count;
  access.strides[range.axis] *= range.count > 1 ? range.step : 0;
  return access;
}

Access PlanBuilder::add_buffer(Buffer buffer, const graph::Type& type, const AxisOrder& order,
                               bool constant) {
  buffer.bytes = element_count(type.shape) * static_cast<int64_t>(size_of(stored_as(type.dtype)));
  plan.buffers.push_back(std::move(buffer));
  constant_.push_back(constant);
  return {static_cast<BufferId>(plan.buffers.size() - 1), 0, type.dtype, type.shape,
          dense_strides(type.shape, order)};
}

Access PlanBuilder::allocate(const graph::Type& type, const AxisOrder& order, bool constant) {
  return add_buffer({.home = constant ? Home::kConstant : Home::kArena}, type, order, constant);
}

Access PlanBuilder::state(int32_t index, const graph::Type& type, const AxisOrder& order, bool constant) {
  if (!states_.contains(index)) {
    states_[index] = add_buffer({.home = Home::kState, .state = index}, type, order, constant);
  }
  return states_[index];
}

Access PlanBuilder::given(std::shared_ptr<const Tensor> tensor) {
  const graph::Type type{tensor->dtype(), tensor->shape()};
  return add_buffer({.home = Home::kConstant, .content = std::move(tensor)}, type,
                    row_major_order(type.shape.size()), true);
}

Access PlanBuilder::splat(double value, const graph::Type& type) {
  const DType stored = stored_as(type.dtype);
  const auto [entry, is_new] = splats_.try_emplace({stored, std::bit_cast<uint64_t>(value)});
  if (is_new)
    entry->second = given(std::make_shared<Tensor>(TensorView{DType::kFloat64, {}, &value}, stored)).buffer;
  return {entry->second, 0, type.dtype, type.shape, Strides(type.shape.size())};
}

void PlanBuilder::emit(Instruction instruction) {
  if (instruction.outputs[0].count() == 0) return;
  instruction.origin = origin;
  (is_constant(instruction.outputs[0]) ? plan.setup : plan.steps).push_back(std::move(instruction));
}

void PlanBuilder::copy(const Access& from, const Access& to) { emit({Copy{}, {from}, {to}}); }

Access PlanBuilder::copy_in_order(const Access& access, const AxisOrder& order) {
  Access result = allocate({access.dtype, access.shape}, order, is_constant(access));
  copy(access, result);
  return result;
}

Access PlanBuilder::in_order(const Access& access, const AxisOrder& order) {
  const Strides strides = dense_strides(access.shape, order);
  if (access.strides == strides) return access;
  const std::pair key(access.buffer, access.offset);
  for (auto [entry, end] = copies_.equal_range(key); entry != end; ++entry) {
    const auto& [source, made] = entry->second;
    if (source == access && made.strides == strides) return made;
  }
  return copies_.emplace(key, std::pair(access, copy_in_order(access, order)))->second.second;
}

}  // namespace redpoll::compile
