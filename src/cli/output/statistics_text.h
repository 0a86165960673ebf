// A statistics job's result for people to read.
#pragma once

#include <string>

#include "base/tree.h"

namespace redpoll {

/// The `statistics` of a run's summary or a job's status, after a blank line; empty if it has none.
std::string statistics_text(const Tree& summary);

}  // namespace redpoll
