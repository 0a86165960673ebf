// A graph between the inputs and outputs that its signature describes, as a program.
#pragma once

#include "host/interop/exported/exported_program.h"
#include "host/interop/exported/state_table.h"

namespace redpoll::exported {

/// Claims the tensors that it takes. A delegate's original module is inlined, and brings its own.
Result<Program> read_program(const Tree& program, StateTable& state, const OriginalModules& original_of);

}  // namespace redpoll::exported
