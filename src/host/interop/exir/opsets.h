// The versions of the sets of operators that a graph was written for.
#pragma once

#include "host/interop/exir/exir.h"

namespace redpoll::exir {

Result<OpsetVersions> opsets_of(const Tree& program);

/// Brings each namespace that both name to its expected version, and says whether that changed the program.
/// Only "aten" can be upgraded, and none downgraded.
Result<bool> upgrade_opsets(Tree& program, const OpsetVersions& expected);

}  // namespace redpoll::exir
