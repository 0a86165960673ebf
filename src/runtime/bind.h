#pragma once

#include <vector>

#include "compile/plan.h"
#include "runtime/frame.h"

namespace redpoll::runtime {

/// Chooses and prepares the kernel of an instruction whose operands are at these addresses.
BoundCall bind_instruction(const kernels::Loops& loops, const compile::Instruction& instruction,
                           std::vector<Address> inputs, std::vector<Address> outputs);

}  // namespace redpoll::runtime
