// What an app demands of all that leaves the device, whatever the server or the model says.
#pragma once

#include "device/runner/clients/client.h"
#include "device/update/terms.h"

namespace redpoll::sdk {

/// Refuses options that no job could meet.
Status check_demands(const RunnerOptions& options);

/// Whether the app demands masking or clipping. Neither covers a score, so it then sends none.
bool has_demands(const RunnerOptions& options);

/// Differs between any two sets of demands. It is stored with a result, which was made to meet just these.
std::string describe_demands(const RunnerOptions& options);

/// Unsupported, if a result under these terms would give less than the app demands.
Status check_meets_demands(const Assignment& task, const UploadTerms& terms, const RunnerOptions& options);

/// Makes a result say nothing: no change to any tensor, and no loss. Here and below, `result` is as
/// `run_pipeline` gives it, and `sent` has the task's buffers as they came, before any filter.
Status withhold_change(Dxo& result, const NamedTensors& sent);

/// Scales the change to parameters and buffers together, to a Euclidean norm of at most `limit`. Buffers are
/// rounded towards no change. It drops the loss, which no norm bounds. Gives the norm of the buffers' change.
Result<double> clip_change(Dxo& result, const NamedTensors& sent, double limit);

}  // namespace redpoll::sdk
