#include "host/simulator/experiments/budget.h"

#include "host/setup/job_setup.h"
#include "host/simulator/setup.h"

namespace redpoll {
namespace {

// As a server makes it.
Result<PrivacyPlan> plan_without_data(const Job& job, const Model& model) {
  return *RP_TRY(plan_aggregation(job, model, RP_TRY(find_update_layout(model)), stated_devices(job)))
              .privacy;
}

// The simulation's fleet decides the limits. A job that says how many devices there are needs no data, and
// may ask about more devices than its data would make.
Result<PrivacyPlan> plan_of_job(const Job& job, std::optional<Model> model) {
  if (!job.simulation.data.empty()) {
    const Result<Setup> setup = set_up(job, {.model = model}, FleetNeed::kRequired);
    if (setup.ok()) return *setup->aggregation.privacy;
    if (stated_devices(job) == 0) return setup.error();
  }
  return plan_without_data(job, *RP_TRY(prepare_model(job, std::move(model))));
}

Result<JobBudget> advised_budget(const Job& job, std::optional<Model> given, const FleetQuestion& question) {
  std::shared_ptr<const Model> model;
  if (given || !job.model.empty())
    model = RP_TRY(prepare_model(RP_TRY(with_advised_budget(job, question)), std::move(given)));
  Advice advice = RP_TRY(advise(job, model.get(), question));
  PrivacyPlan plan =
      RP_TRY(model ? plan_without_data(advice.job, *model) : plan_privacy(advice.job, nullptr, 0));
  return JobBudget{advice.job, std::move(plan), std::move(advice)};
}

}  // namespace

Result<JobBudget> budget_of(const Job& job, std::optional<Model> model, const FleetQuestion& question) {
  if (question.devices > 0) return advised_budget(job, std::move(model), question);
  if (question.hours || question.epsilon || question.delta || question.rounds || question.participations)
    return invalid(
        "hours, epsilon, delta, rounds and participations are for a recommendation, which needs the devices");
  if (!job.privacy.is_on) {
    return invalid(
        job.source, job.source.empty() ? "" : ": ",
        "the job has no [privacy], and so promises none. Give the number of devices, for a setting "
        "to add");
  }
  return JobBudget{job, RP_TRY(plan_of_job(job, std::move(model)))};
}

Tree summary_of(const JobBudget& budget) {
  Tree::Table summary = spend_of(budget.plan, budget.plan.rounds);
  summary.emplace_back("assumptions", assumptions_of(budget.plan, budget.job));
  if (budget.advice) std::ranges::move(summary_of(*budget.advice), std::back_inserter(summary));
  return summary;
}

}  // namespace redpoll
