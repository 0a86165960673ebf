// How a device trains in one task: a job's `[local]`, but for the schedule.
#pragma once

#include "base/options.h"
#include "device/data/batches.h"
#include "engine/runtime/trainer.h"

namespace redpoll {

struct LocalTraining {
  int64_t epochs = 1;
  Batching batching;
  Optimizer optimizer;  // without the algorithm's correction; see `corrected_optimizer`
  double proximal_mu = 0;
  Precision precision = Precision::kMixed;
};

/// The one list of training options, for job files, messages, components and every language.
OptionList options_of(LocalTraining& local);

/// The options that have an effect, with the defaults that depend on the optimiser filled in.
Tree::Table write_options(LocalTraining local);

/// Sets the options in a table, and checks them against each other.
Status read_options(LocalTraining& local, const Tree& table);

}  // namespace redpoll
