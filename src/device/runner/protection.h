// From a trained result to the update that leaves the device, under the job's terms and the app's demands.
#pragma once

#include "device/runner/clients/client.h"
#include "device/update/terms.h"

namespace redpoll::sdk {

/// The job's terms for this task, which need no download to be judged. Unsupported, if they give less than
/// the app demands, or count on an identity that this device cannot keep.
Result<UploadTerms> terms_for(const Assignment& task, const RunnerOptions& options, const Identity& identity);

/// Bounds a finite result as the app demands, and takes out what masking would not hide. `sent` has the
/// task's buffers as they came. Gives the terms for `protected_update`.
Result<UploadTerms> restrict_result(Dxo& result, const NamedTensors& sent, UploadTerms terms,
                                    const UpdateLayout& layout, const RunnerOptions& options);

/// The body of an upload that is clipped, compressed or masked. It takes the result's weights, and updates
/// `context.private_tensors`. Where it fails for a fault of the update, it sets the reason to decline.
Result<Bytes> protected_update(Dxo& result, const NamedTensors& sent, const UploadTerms& terms,
                               const LoadedModel& loaded, Context& context, const RunnerOptions& options,
                               const Host& host);

}  // namespace redpoll::sdk
