// A coordinator's state as JSON, for whatever stores it.
#pragma once

#include "base/tree.h"
#include "host/coordinator/store.h"

namespace redpoll {

Tree::Table fields_of(JobState state);

/// A number that the table lacks keeps its default, so a later release can add some.
JobState state_in(const Tree& fields);

}  // namespace redpoll
