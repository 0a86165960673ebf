// What a job will spend of its privacy budget, before it runs: the answer of `redpoll privacy`.
#pragma once

#include "engine/model/model.h"
#include "host/privacy/advice.h"

namespace redpoll {

struct JobBudget {
  Job job;  // as it was recommended, if there is advice
  PrivacyPlan plan;
  std::optional<Advice> advice;
};

/// Of the job as it is; or, if the question has devices, of the setting that is recommended for them. Only
/// then may the job lack `[privacy]` or a model. `model` replaces the job's.
Result<JobBudget> budget_of(const Job& job, std::optional<Model> model, const FleetQuestion& question);

/// What `redpoll privacy --json` prints.
Tree summary_of(const JobBudget& budget);

}  // namespace redpoll
