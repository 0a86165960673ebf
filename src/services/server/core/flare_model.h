// A job's model as FLARE's devices expect it.
#pragma once

#include "host/interop/pte_writer/write_pte.h"
#include "services/server/core/package.h"

namespace redpoll {

/// Refuses a job with `[flare]` whose model FLARE's devices could not train; any other job passes.
Status check_flare_job(const JobPackage& package);

namespace flare {

inline bool sends_weights(const Job& job) { return job.serving.flare_payload == FlarePayload::kWeights; }

/// A training program for the job's batch size, whose `forward` gives the loss and the predicted classes. Its
/// weights can be replaced with those of the package's model.
Result<PteFile> write_device_pte(const JobPackage& package);

}  // namespace flare
}  // namespace redpoll
