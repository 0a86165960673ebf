// Lowering a program's operations one by one, through the table of operators.
#pragma once

#include "base/result.h"
#include "engine/lower/environment.h"
#include "engine/model/program.h"

namespace redpoll::lower {

struct Operator;

/// Its entry in the table, also if it works in place; null if there is none.
const Operator* operator_of(const Operation& operation);
/// As "'aten.relu.default' in module 'head' at 'net.py:12: code'", as far as that is known.
std::string describe_operation(const Operation& operation);

/// Lowers a program's operations into `graph`, given its inputs in `environment`. It goes on past a fault, so
/// that the error can list them all.
Status lower_operations(const Program& program, graph::Graph& graph, Environment& environment);

}  // namespace redpoll::lower
