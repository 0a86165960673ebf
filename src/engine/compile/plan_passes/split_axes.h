// How one instruction can be run on a few examples of the batch at a time.
#pragma once

#include <optional>

#include "engine/compile/plan.h"

namespace redpoll::compile {

/// For each operand, the axis along which it is cut, which holds as much for each example. An input that is
/// not cut is read by every piece; an output that is not cut is the sum of what the pieces give.
struct Division {
  static constexpr int kWhole = -1;

  std::vector<int> inputs;
  std::vector<int> outputs;
};

/// Nothing if examples depend on one another here, or if the instruction writes state.
std::optional<Division> division_of(const Plan& plan, const Instruction& instruction, int64_t examples);

/// Whether the axis runs over the whole buffer as its outermost, so that a piece is one stretch of it.
bool spans_buffer(const Plan& plan, const Access& access, int axis);

/// Whether each piece gives a term of this output.
bool is_summed(const Access& output, int axis);

}  // namespace redpoll::compile
