// What protects a result before it leaves the device: the job's terms (clipping, masking, compression), and
// the app's demands, which hold whatever the server or the model says.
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

/// The body of an upload that is clipped, compressed, masked or sparse. It takes the result's weights, and
/// updates `context.private_tensors`. Where it fails for a fault of the update, it sets the reason to
/// decline.
Result<Bytes> protected_update(Dxo& result, const Score& held_out, const NamedTensors& sent,
                               const UploadTerms& terms, const LoadedModel& loaded, Context& context,
                               const RunnerOptions& options, const Host& host);

/// Refuses options that no job could meet.
Status check_demands(const RunnerOptions& options);

/// Whether the app demands masking, clipping or noise. None covers an evaluation task, so it takes none.
bool has_demands(const RunnerOptions& options);

/// Differs between any two sets of demands. It is stored with a result, which was made to meet just these.
std::string describe_demands(const RunnerOptions& options);

/// Makes a result say nothing: no change to any tensor, and no loss. In this file, `result` is as
/// `run_pipeline` gives it, and `sent` has the task's buffers as they came, before any filter.
Status withhold_change(Dxo& result, const NamedTensors& sent);

}  // namespace redpoll::sdk
