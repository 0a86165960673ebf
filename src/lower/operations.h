#pragma once

#include "base/result.h"
#include "lower/slots.h"
#include "program/program.h"

namespace redpoll::lower {

/// Lowers a program's operations into `graph`, given its inputs in `slots`. It goes on past a fault, so that
/// the error can list them all.
Status lower_operations(const Program& program, graph::Graph& graph, Slots& slots);

}  // namespace redpoll::lower
