#pragma once

#include "engine/compile/plan.h"
#include "engine/runtime/frame.h"

namespace redpoll::runtime {

/// Chooses and prepares the kernel of an instruction.
Prepared prepare_kernel(const kernels::Loops& loops, const compile::Instruction& instruction);

}  // namespace redpoll::runtime
