// What the job and the app ask of an update before it leaves the device.
#pragma once

#include "device/runner/dialect.h"
#include "update/terms.h"

namespace redpoll::sdk {

/// Refuses options that no job could meet.
Status check_demands(const RunnerOptions& options);

/// The job's terms for this task. Unsupported, if they give less than the app demands.
Result<UploadTerms> terms_for(const Assignment& task, const RunnerOptions& options,
                              const UpdateLayout& layout);

/// Clips float32 differences to the app's largest norm, if it has one.
void clip_for_app(Dxo& result, const RunnerOptions& options);

/// The body of an upload that is clipped, compressed or masked. It takes the result's tensors, and updates
/// `context.private_tensors`.
Result<Bytes> protected_update(Dxo& result, const UploadTerms& terms, const LoadedModel& loaded,
                               Context& context, const RunnerOptions& options, const Host& host);

}  // namespace redpoll::sdk
