// A task's way through the components: filters in, the executor, filters out.
#pragma once

#include "device/runner/runner.h"

namespace redpoll::sdk {

/// Leaves `task` as the filters made it. The result is metrics for the task "evaluate"; for any other,
/// float32 differences and buffers with the task's names, order and shapes.
Result<Dxo> run_pipeline(Dxo& task, Context& context, const Assembly& assembly, const RunnerOptions& app,
                         Clock& clock, const AbortSignal& abort);

/// An error if training has diverged. A buffer may keep an infinity that it has in `start`.
Status check_finite(const Dxo& result, const NamedTensors& start);

}  // namespace redpoll::sdk
