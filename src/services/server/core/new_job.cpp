#include "services/server/core/new_job.h"

#include <algorithm>

#include "device/formats/privacy_stamp.h"

namespace redpoll {
namespace {

bool is_same_but_for_name(const Registration& earlier, JobDefinition given) {
  given.job.name = earlier.job().name;
  return earlier.differences_from(given).empty();
}

// Whether `all` has grown.
bool include_mechanism(std::vector<Mechanism>& all, const Mechanism& one) {
  const auto same = std::ranges::find(all, one.source, &Mechanism::source);
  if (same != all.end() && same->times >= one.times) return false;
  (same != all.end() ? *same : all.emplace_back()) = one;
  return true;
}

}  // namespace

Status check_with_unmasker(unmasker::Link& link, const JobPackage& package) {
  const Job& job = package.definition.job;
  if (!job.masking.is_on) return {};
  const Status status = link.probe(job.masking.unmasker, package.aggregation.terms.masking);
  if (status.ok() || status.error().kind == ErrorKind::kIo) return {};
  return invalid(job.location_of("masking.unmasker"), " refuses the job: ", status.error().message);
}

Status count_earlier_jobs(const Transaction& /*transaction*/, JobPackage& package, const Jobs& jobs) {
  const Job& job = package.definition.job;
  if (!package.aggregation.privacy) return {};
  std::vector<Mechanism> spent = package.aggregation.privacy->earlier;
  std::string latest;  // the name of the last job that adds to it
  for (const std::unique_ptr<ServedJob>& other : jobs.all()) {
    const std::string& name = other->record().name;
    // A damaged job may have been private.
    if (!other->job().privacy.is_on && !other->damage().to_job()) continue;
    if (name != job.name && !is_same_but_for_name(other->registration(), package.definition)) continue;
    if (!other->privacy())
      return invalid("what the earlier job ", quote(name),
                     " has spent cannot be read, as it is damaged; restore it from a backup, or give this "
                     "job a new name and another seed");
    const JobState state = other->state();
    // One that goes on will spend the rest.
    for (const Mechanism& one : other->privacy()->mechanisms_after(
             is_over(state.phase) ? other->closed_rounds() : other->planned_rounds())) {
      if (include_mechanism(spent, one)) latest = name;
    }
  }
  if (latest.empty()) return {};

  const auto model = std::make_shared<Model>(*package.model);
  stamp_privacy(*model, stamp_of(spent, job.privacy.delta));
  Result<Aggregation> aggregation = plan_aggregation(job, *model, package.layout, stated_devices(job));
  if (!aggregation.ok()) {
    if (!job.privacy.epsilon) return aggregation.error();
    return invalid(job.location_of("privacy.epsilon"), " is ", *job.privacy.epsilon, ", but ",
                   epsilon_of(spent, job.privacy.delta), " is already spent, counting the earlier job ",
                   quote(latest), latest == job.name ? "" : ", which has the same definition",
                   ". Raise it to what the jobs may spend together; or, if this one trains on other "
                   "people's data, give it a new name and another seed");
  }
  package.model = model;
  package.aggregation = std::move(*aggregation);
  return {};
}

}  // namespace redpoll
