// Metrics for people to read.
#pragma once

#include "base/tree.h"
#include "cli/format.h"

namespace redpoll {

/// Rows for those of `metrics_of` that are there, but for the accuracy and loss on the evaluation data.
void add_further_metrics(TableRows& rows, const Tree& metrics);

/// One for a job's `spend_of`, if it has any.
void add_privacy(TableRows& rows, const Tree& spend);

}  // namespace redpoll
