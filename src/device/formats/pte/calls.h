// A method's instructions, as operations.
#pragma once

#include "device/formats/allowance.h"
#include "device/formats/pte/dataflow.h"

namespace redpoll::pte {

std::vector<const stored::Instruction*> instructions_of(const stored::ExecutionPlan& plan);

/// Refuses delegates and control flow, with advice. The rest of such a method is not worth reading.
Status check_is_straight_line(const stored::ExecutionPlan& plan);

/// Walks the instructions of `flow.plan()` in order. `allowance` pays for the operations' arguments.
Status translate_calls(Dataflow& flow, Allowance& allowance);

}  // namespace redpoll::pte
