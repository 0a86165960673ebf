// Adds buffers, copies and instructions to a plan, for emit.cpp.
#pragma once

#include <bit>
#include <map>
#include <vector>

#include "engine/compile/plan.h"

namespace redpoll::compile {

class PlanBuilder {
 public:
  Plan plan;
  /// Given to the instructions that are emitted from now on.
  int32_t origin = 0;
  bool is_backward = false;

  /// A constant buffer is written by `Plan::setup`.
  Access allocate(const graph::Type& type, const AxisOrder& order, bool constant) {
    return add_buffer({.space = constant ? Space::kConstant : Space::kArena}, type, order, constant);
  }

  Access state(int32_t index, const graph::Type& type, const AxisOrder& order, bool constant) {
    if (!states_.contains(index)) {
      states_[index] = add_buffer({.space = Space::kState, .state = index}, type, order, constant);
    }
    return states_[index];
  }

  Access given(std::shared_ptr<const Tensor> tensor) {
    const graph::Type type{tensor->dtype(), tensor->shape()};
    return add_buffer({.space = Space::kConstant, .content = std::move(tensor)}, type,
                      row_major_order(type.shape.size()), true);
  }

  Access splat(double value, const graph::Type& type) {
    const DType stored = stored_as(type.dtype);
    const auto [entry, is_new] = splats_.try_emplace({stored, std::bit_cast<uint64_t>(value)});
    if (is_new)
      entry->second = given(std::make_shared<Tensor>(TensorView{DType::kFloat64, {}, &value}, stored)).buffer;
    return {entry->second, 0, type.dtype, type.shape, Strides(type.shape.size())};
  }

  bool is_constant(const Access& access) const { return constant_[access.buffer]; }
  bool is_state(const Access& access) const { return plan.buffers[access.buffer].space == Space::kState; }

  void emit(Instruction instruction) {
    if (instruction.outputs[0].count() == 0) return;
    instruction.origin = origin;
    instruction.is_backward = is_backward;
    (is_constant(instruction.outputs[0]) ? plan.setup : plan.steps).push_back(std::move(instruction));
  }

  void copy(const Access& from, const Access& to) { emit({Copy{}, {from}, {to}}); }

  Access copy_in_order(const Access& access, const AxisOrder& order) {
    Access result = allocate({access.dtype, access.shape}, order, is_constant(access));
    copy(access, result);
    return result;
  }

  /// The access itself if it is dense in that order, else a copy, which later calls share.
  Access in_order(const Access& access, const AxisOrder& order) {
    const Strides strides = dense_strides(access.shape, order);
    if (access.strides == strides) return access;
    const std::pair key(access.buffer, access.offset);
    for (auto [entry, end] = copies_.equal_range(key); entry != end; ++entry) {
      const auto& [source, made] = entry->second;
      if (source == access && made.strides == strides) return made;
    }
    return copies_.emplace(key, std::pair(access, copy_in_order(access, order)))->second.second;
  }

  Access row_major(const Access& access) { return in_order(access, row_major_order(access.shape.size())); }

 private:
  Access add_buffer(Buffer buffer, const graph::Type& type, const AxisOrder& order, bool constant) {
    buffer.bytes = element_count(type.shape) * element_bytes(type.dtype);
    plan.buffers.push_back(std::move(buffer));
    constant_.push_back(constant);
    return {static_cast<BufferId>(plan.buffers.size() - 1), 0, type.dtype, type.shape,
            dense_strides(type.shape, order)};
  }

  std::vector<bool> constant_;  // by buffer
  std::map<int32_t, Access> states_;
  std::map<std::pair<DType, uint64_t>, BufferId> splats_;
  std::multimap<std::pair<BufferId, int64_t>, std::pair<Access, Access>> copies_;  // source and copy
};

}  // namespace redpoll::compile
