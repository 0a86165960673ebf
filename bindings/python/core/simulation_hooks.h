// Custom metrics and `on_round`, as the functions that C++ calls.
#pragma once

#include "host/setup/custom_scoring.h"
#include "strategy.h"

namespace redpoll {
struct RoundReport;
}

namespace redpoll::python {

/// `metrics` is the package's `Metrics`, or None. The guard's hook is "metrics". Needs the GIL.
CustomMetrics custom_metrics_from(nb::handle metrics, const PythonGuard& guard);

/// Calls `on_round` with the round's record as JSON, and a `LentRound`. Needs the GIL.
void report_to_python(nb::handle on_round, RoundReport& report);

}  // namespace redpoll::python
