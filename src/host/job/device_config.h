// The components that a job's devices build, as both protocols send them.
#pragma once

#include "base/tree.h"
#include "device/data/batches.h"
#include "host/job/job.h"

namespace redpoll {

/// An object of `components`, `executors`, `in_filters`, `out_filters` and `handlers`. It has a
/// `Trainer.DLTrainer` named `trainer` for the task `train`; the job's own components and executors join
/// these, or replace those of the same name. `data.transforms` become components of the trainer, and the
/// rest of `[data]`, if the job has any, is under `data`; `private_from` is there if the job has it.
Tree device_config(const Job& job, const LocalTraining& local, const DataDescription& data = {});

/// Refuses components that no device could assemble, by the devices' own checker. Types and their arguments
/// are not checked, since apps add their own.
Status check_device_config(const Job& job);

}  // namespace redpoll
