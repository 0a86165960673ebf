// Buffers, views and copies, for the stage that emits instructions.
#pragma once

#include <map>
#include <vector>

#include "engine/compile/plan.h"

namespace redpoll::compile {

Access permuted(Access access, const AxisOrder& order);
Access sliced(Access access, const graph::Range& range);

class PlanBuilder {
 public:
  Plan plan;
  /// Given to the instructions that are emitted from now on.
  int32_t origin = 0;

  /// A constant buffer is written by `Plan::setup`.
  Access allocate(const graph::Type& type, const AxisOrder& order, bool constant);
  Access state(int32_t index, const graph::Type& type, const AxisOrder& order, bool constant);
  Access given(std::shared_ptr<const Tensor> tensor);
  Access splat(double value, const graph::Type& type);

  bool is_constant(const Access& access) const { return constant_[access.buffer]; }
  bool is_state(const Access& access) const { return plan.buffers[access.buffer].home == Home::kState; }

  void emit(Instruction instruction);
  void copy(const Access& from, const Access& to);
  Access copy_in_order(const Access& access, const AxisOrder& order);
  /// The access itself if it is dense in that order, else a copy, which later calls share.
  Access in_order(const Access& access, const AxisOrder& order);
  Access row_major(const Access& access) { return in_order(access, row_major_order(access.shape.size())); }

 private:
  Access add_buffer(Buffer buffer, const graph::Type& type, const AxisOrder& order, bool constant);

  std::vector<bool> constant_;  // by buffer
  std::map<int32_t, Access> states_;
  std::map<std::pair<DType, uint64_t>, BufferId> splats_;
  std::multimap<std::pair<BufferId, int64_t>, std::pair<Access, Access>> copies_;  // source and copy
};

}  // namespace redpoll::compile
