// A job's model as FLARE's devices expect it.
#pragma once

#include "host/interop/pte_writer/write_pte.h"
#include "services/server/core/package.h"

namespace redpoll {

/// Refuses a job with `[flare]` whose model FLARE's devices could not train; any other job passes.
Status check_flare_job(const JobPackage& package);

namespace flare {

constexpr uint64_t kMaxBodyBytes = UINT32_MAX;  // the limit of the parser of results
constexpr std::string_view kNet = "net.";

/// What a .pte puts before the model's names. FLARE's export wraps a network as the attribute `net`, and a
/// model that was read from such a file has that prefix already.
std::string_view pte_prefix(const Model& model);

inline bool sends_weights(const Job& job) { return job.serving.flare_payload == FlarePayload::kWeights; }

/// A training program for the job's batch size, whose `forward` gives the loss and the predicted classes. Its
/// weights can be replaced with those of the package's model.
Result<PteFile> write_device_pte(const JobPackage& package);

}  // namespace flare
}  // namespace redpoll
