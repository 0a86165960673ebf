// How a device trains in one task: a job's `[local]`, but for the schedule.
#pragma once

#include "base/options.h"
#include "device/data/batches.h"
#include "engine/runtime/trainer.h"

namespace redpoll {

/// The algorithms that change what a device does in a task.
enum class Procedure : uint8_t { kPlain, kScaffold, kFedNova, kDitto, kStatistics };
constexpr auto choice_names(Procedure) {
  return std::array{"plain", "scaffold", "fednova", "ditto", "statistics"};
}

/// How a device sums its examples in a statistics job. The model says which columns; see statistics.h.
struct StatisticsTerms {
  int64_t bins = 1;        // of each histogram, between its bounds
  int64_t weight_cap = 1;  // examples beyond this add no weight
  double norm = 1;         // the most that the update of a device of full weight can have
};

struct LocalTraining {
  int64_t epochs = 1;
  std::optional<int64_t> steps;  // in place of the epochs
  Batching batching;
  Optimizer optimizer;  // without the algorithm's correction; see `corrected_optimizer`
  double proximal_mu = 0;
  Precision precision = Precision::kMixed;

  // Only a job has these.
  Procedure procedure = Procedure::kPlain;
  double ditto_lambda = 0.1;
  StatisticsTerms statistics;
  std::string strategy;  // the name of a Python strategy whose `train` takes the task

  /// How many steps a task of so many examples takes, unless some batches have no label.
  int64_t step_count(int64_t examples) const {
    return steps.value_or(epochs * batch_count(examples, batching));
  }
};

/// The one list of training options, for job files, messages, components and every language.
OptionList options_of(LocalTraining& local);

/// Those that only a job's task has, beside them. Each is written only where it has an effect, so that a
/// device which does not know it can take other jobs.
OptionList job_options_of(LocalTraining& local);
Tree::Table write_job_options(LocalTraining local);

/// The options that have an effect, with the defaults that depend on the optimiser filled in.
Tree::Table write_options(LocalTraining local);

/// Sets the options in a table, and checks them against each other.
Status read_options(LocalTraining& local, const Tree& table);

}  // namespace redpoll
