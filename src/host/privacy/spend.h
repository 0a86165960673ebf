// Reading a record of spend, as `stamp_of` in plan.h gives it.
#pragma once

#include "base/tree.h"
#include "host/privacy/accountant.h"

namespace redpoll {

/// None for a null record, and an error for a damaged one.
Result<std::vector<Mechanism>> mechanisms_in(const Tree& spend);

/// Adds `one`, unless its source is there already; that entry then gets the costlier of each of their terms.
/// Gives whether the spend has grown. It never shrinks.
bool include_mechanism(std::vector<Mechanism>& all, const Mechanism& one);

}  // namespace redpoll
