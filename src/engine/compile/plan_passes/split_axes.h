// How one instruction can run on a piece of the batch (a micro-batch), for split_batch.cpp.
#pragma once

#include <optional>

#include "engine/compile/plan.h"

namespace redpoll::compile {

/// For each operand, the axis along which it is split; each example has an equal share of that axis. An input
/// that is not split is read whole by every piece. An output that is not split is the sum of the pieces'
/// results.
struct SplitAxes {
  static constexpr int kWhole = -1;

  std::vector<int> inputs;
  std::vector<int> outputs;
};

/// Nothing if examples depend on one another here, or if the instruction writes state.
std::optional<SplitAxes> split_axes_of(const Plan& plan, const Instruction& instruction, int64_t examples);

/// Whether the axis is the outermost of the whole buffer, so that each piece is a contiguous part of it.
bool spans_buffer(const Plan& plan, const Access& access, int axis);

/// Whether the output is the sum of the pieces' results.
bool is_summed(const Access& output, int axis);

}  // namespace redpoll::compile
