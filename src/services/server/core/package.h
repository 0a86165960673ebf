// A job with all that its files hold, as one run of bytes: what `redpoll job submit` sends and a server
// stores.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "device/data/batches.h"
#include "device/data/dataset.h"
#include "device/update/update.h"
#include "host/coordinator/aggregation.h"
#include "services/server/store/job_rows.h"

namespace redpoll {

/// A job that has been checked, ready to serve.
struct JobPackage {
  JobDefinition definition;
  std::shared_ptr<const Model> model;  // with the job's loss, trainable parameters and first weights
  UpdateLayout layout;
  LocalTraining local;
  std::shared_ptr<const Dataset> evaluation;  // may be null
  Aggregation aggregation;
};

/// Opens and checks the job's files; `simulation.data` need not be there. It refuses a job that could not be
/// served, such as one for FLARE's devices whose model cannot be written as a .pte.
Result<JobPackage> package_job(const Job& job);

Bytes encode_package(const JobPackage& package);

/// `check` repeats the checks of `package_job`, for a package that comes from outside, and gives its job
/// today's format. It opens no file.
Result<JobPackage> decode_package(ByteView bytes, bool check);

/// A sentence for each thing that differs, the model and the data included; none for the same job.
/// The token and the JWT keys are not compared, since they may be replaced.
std::vector<std::string> definition_differences(const JobDefinition& before, const JobDefinition& now);

}  // namespace redpoll
