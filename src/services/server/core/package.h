// A job with all that its files hold, as one run of bytes: what `redpoll job submit` sends and a server
// stores.
//
// A package is a safetensors file:
//   redpoll_package        the format's version, as one int64
//   definition, model      JSON and a .redpoll file, as bytes; that is detached if its base is large
//   data.N, target.N       the evaluation data's columns; "pixels" stands for "data" in a column of those
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "device/data/batches.h"
#include "device/data/dataset.h"
#include "device/formats/redpoll/base_file.h"
#include "device/update/update.h"
#include "host/coordinator/aggregation.h"
#include "host/coordinator/strategy.h"
#include "host/setup/custom_scoring.h"
#include "services/server/store/bases.h"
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

  /// Nothing if the model's base is small, or was packaged inside it.
  std::optional<BaseId> base() const;
};

/// Opens and checks the job's files; `simulation.data` need not be there. It refuses a job that could not be
/// served, such as one for FLARE's devices whose model cannot be written as a .pte. `model` stands in for the
/// job's.
Result<JobPackage> package_job(const Job& job, const Strategy* strategy = nullptr,
                               std::optional<Model> model = {}, const CustomMetrics& metrics = {});

Bytes encode_package(const JobPackage& package);

/// Reads a package that this server has stored, and so has checked before.
/// `base` is the file that its definition names, if it names one.
Result<JobPackage> read_package(ByteView bytes, const SharedBytes& base = {});
/// Its definition alone.
Result<JobDefinition> definition_in_package(ByteView bytes);

/// Reads a package from outside: repeats the checks of `package_job`, and gives its job today's format. It
/// opens no file.
Result<JobPackage> accept_package(ByteView bytes, const SharedBytes& base = {});

/// Repeats the checks of `package_job` that a change from `before` to `wanted` could fail, for the job that
/// was submitted as this package. It is as slow as compiling a step.
Status check_changed_job(const JobPackage& submitted, const Job& before, const Job& wanted,
                         const CustomMetrics& metrics);

/// The columns of evaluation data, as a package names and holds them. The data set must be in memory.
NamedTensors columns_of(const Dataset& dataset);

/// A sentence for each thing that differs, the model and the data included; none for the same job.
/// The token and the JWT keys are not compared, since they may be replaced.
std::vector<std::string> definition_differences(const JobDefinition& before, const JobDefinition& now);

/// As `protocol::program_pieces` gives it.
struct ProgramFile {
  Pieces pieces;
  uint32_t crc32 = 0;
  std::string sha256;  // empty for the form with a large base inside, which nobody signs
};

/// The large and unchanging part of a job. Any threads may read it.
class JobAssets {
 public:
  explicit JobAssets(JobPackage checked) : package(std::move(checked)) {}

  /// Each form is made when it is first asked for. One that is `whole` has the base inside.
  const ProgramFile& program(bool whole) const;

  const JobPackage package;

 private:
  mutable std::mutex mutex_;
  mutable std::optional<ProgramFile> programs_[2];
};

/// A job that is being served hardly reads its first weights. Large ones are mapped from a file without a
/// name, if the disk has room.
JobPackage with_first_weights_on_disk(JobPackage package, const Bases& bases);

std::shared_ptr<const JobAssets> assets_of(JobPackage package);

/// The job's model with the weights of a `WeightsFile`. Any thread may call it. `owner` is as for
/// `weights_in`.
Result<Model> model_with_weights(const JobAssets& assets, ByteView weights_file,
                                 const std::shared_ptr<const Bytes>& owner = nullptr);

}  // namespace redpoll
