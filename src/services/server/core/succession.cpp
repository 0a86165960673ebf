#include "services/server/core/succession.h"

#include <algorithm>

#include "device/formats/privacy_stamp.h"
#include "host/job/access_keys.h"
#include "host/privacy/spend.h"
#include "services/server/core/inheritance.h"
#include "services/server/core/signing.h"

namespace redpoll {
namespace {

// What a job that a new one counts has spent, or will have by its end.
struct EarlierSpend {
  std::string name;
  std::optional<std::vector<Mechanism>> mechanisms;  // nothing if damage hides them
};

std::optional<std::vector<Mechanism>> whole_spend_of(ServedJob& job) {
  // A damaged job may have been private.
  if (!job.job().privacy.is_on && !job.damage().to_job()) return std::vector<Mechanism>();
  if (!job.privacy()) return std::nullopt;
  const JobState state = job.state();
  return job.privacy()->mechanisms_after(is_over(state.phase) ? job.closed_rounds() : job.planned_rounds());
}

std::optional<std::vector<Mechanism>> whole_spend_of(const DeletedJob& job) {
  const Result<Tree> stamp = parse_json(job.spend, job.spend.size());
  Result<std::vector<Mechanism>> mechanisms = stamp.ok() ? mechanisms_in(*stamp) : stamp.error();
  return mechanisms.ok() ? std::optional(std::move(*mechanisms)) : std::nullopt;
}

JobRow row_of(ServedJob& job) {
  const JobDefinition& definition = job.registration().definition();
  return {job.record(),
          definition.model_sha256.empty() ? invalid("it is damaged") : Result<JobDefinition>(definition),
          job.steering()};
}

// Whether they have one name, or one definition but for the name.
bool counts_spend_of(JobDefinition later, const JobRow& earlier) {
  if (std::exchange(later.job.name, earlier.record.name) == earlier.record.name) return true;
  return earlier.definition.ok() && differences_from(*earlier.definition, earlier.steering, later).empty();
}

// It is sure to say yes where `counts_spend_of` did, however either job has been changed since.
bool may_have_counted(const JobRecord& later, const Result<JobDefinition>& definition,
                      const ServedJob& earlier) {
  if (!definition.ok()) return later.name == earlier.record().name;
  return definition->job.privacy.is_on &&
         (later.name == earlier.record().name ||
          (definition->job.seed == earlier.job().seed &&
           definition->model_sha256 == earlier.registration().definition().model_sha256));
}

// By the jobs' keys.
Result<std::map<int64_t, EarlierSpend>> earlier_spends(Lanes& lanes, const JobDefinition& definition) {
  std::map<int64_t, EarlierSpend> spends;
  for (const Lanes::Listed& other : lanes.jobs()) {
    const JobRecord& record = other->record;
    if (record.name != definition.job.name &&
        (!other->definition.ok() || other->definition->model_sha256 != definition.model_sha256))
      continue;
    const Status read = Lanes::visit(*other, [&](ServedJob& job, Jobs&, Time) {
      if (counts_spend_of(definition, row_of(job))) spends[record.key] = {record.name, whole_spend_of(job)};
      return Status();
    });
    if (!read.ok() && read.error().kind != ErrorKind::kNotFound) return read.error();
  }
  for (const DeletedJob& job : RP_TRY(lanes.deleted_jobs())) {
    if (counts_spend_of(definition, job)) spends[job.record.key] = {job.record.name, whole_spend_of(job)};
  }
  return spends;
}

// Gives what a signer needs to know of that; nothing if the package has not changed.
Result<std::string> count_earlier_jobs(JobPackage& package, Lanes& lanes) {
  const Job& job = package.definition.job;
  if (!package.aggregation.privacy) return std::string();
  std::vector<Mechanism> spent = package.aggregation.privacy->earlier;
  std::string latest;  // the name of the last job that adds to it
  for (const auto& [key, other] : RP_TRY(earlier_spends(lanes, package.definition))) {
    if (!other.mechanisms)
      return invalid("what the earlier job ", quote(other.name),
                     " has spent cannot be read, as it is damaged; restore it from a backup, or give this "
                     "job a new name and another seed");
    for (const Mechanism& one : *other.mechanisms) {
      if (include_mechanism(spent, one)) latest = other.name;
    }
  }
  if (latest.empty()) return std::string();

  if (const Status counted = count_earlier_spend(package, spent); !counted.ok()) {
    if (!job.privacy.epsilon) return counted.error();
    return invalid(job.location_of("privacy.epsilon"), " is ", *job.privacy.epsilon, ", but ",
                   epsilon_of(spent, job.privacy.delta), " is already spent, counting the earlier job ",
                   quote(latest), latest == job.name ? "" : ", which has the same definition",
                   ". Raise it to what the jobs may spend together; or, if this one trains on other "
                   "people's data, give it a new name and another seed");
  }
  return text("The server counts what the earlier job ", quote(latest),
              " has spent, which changes this one: ", "sign it with --spent '",
              to_json(stamp_of(spent, job.privacy.delta)), "'");
}

Result<Inheritance> inheritance_of(const Job& job, const Lanes& lanes) {
  const std::string& name = job.serving.enrolled_from;
  Inheritance inherited;
  if (name.empty()) return inherited;
  const std::string location = job.location_of("devices.enrolled_from");
  const Lanes::Listed earlier = lanes.find(name);
  if (!earlier) {
    return invalid(location, " is ", quote(name),
                   ", but the server has no job of that name or id; `redpoll job list` shows those it has");
  }
  for (std::optional<std::string> after = ""; after;) {
    RP_TRY(Lanes::visit(*earlier, [&](ServedJob& served, Jobs&, Time) -> Status {
      if (served.damage().to_job())
        return invalid(location, ": the job ", quote(name), " is damaged, so its revocations may be unknown");
      after = read_inheritance(served, *after, inherited);
      return {};
    }));
  }
  return inherited;
}

}  // namespace

Status count_earlier_spend(JobPackage& package, std::span<const Mechanism> mechanisms) {
  const Job& job = package.definition.job;
  std::vector<Mechanism> spent = package.aggregation.privacy->earlier;
  bool has_grown = false;
  for (const Mechanism& one : mechanisms) has_grown = include_mechanism(spent, one) || has_grown;
  if (!has_grown) return {};
  const auto model = std::make_shared<Model>(*package.model);
  stamp_privacy(*model, stamp_of(spent, job.privacy.delta));
  package.aggregation = RP_TRY(plan_aggregation(job, *model, package.layout, stated_devices(job)));
  package.model = model;
  return {};
}

Status check_with_unmasker(unmasker::Link& link, const JobPackage& package) {
  const Job& job = package.definition.job;
  if (!job.masking.is_on) return {};
  const Status status = link.probe(job.masking.unmasker, package.aggregation.terms.masking);
  if (status.ok() || status.error().kind == ErrorKind::kIo) return {};
  return invalid(job.location_of("masking.unmasker"), " refuses the job: ", status.error().message);
}

Result<Lanes::Listed> add_job(Lanes& lanes, JobPackage package,
                              const std::function<Result<std::string>()>& make_token) {
  const std::string advice = RP_TRY(count_earlier_jobs(package, lanes));
  const JobDefinition& definition = package.definition;
  if (const Status is_signed = check_new_signatures(package, wall_time()); !is_signed.ok()) {
    return invalid(definition.job.location_of("devices.signature"), ": ", is_signed.error().message, ". ",
                   advice.empty() ? "Run `redpoll sign` again, with the same files and --set" : advice);
  }
  const Inheritance inherited = RP_TRY(inheritance_of(definition.job, lanes));
  const auto token_hash = [&]() -> Result<std::string> {
    std::string hash = inherited.token_hash_for(definition);
    return hash.empty() && needs_token(definition.job.serving) ? make_token() : std::move(hash);
  };
  return lanes.add(package, token_hash, inherited);
}

DeletedJob remains_of(ServedJob& job) {
  const std::optional<std::vector<Mechanism>> spent = whole_spend_of(job);
  return {row_of(job), spent ? to_json(stamp_of(*spent, job.job().privacy.delta)) : ""};
}

Status check_no_successor(const Lanes& lanes, const std::vector<DeletedJob>& deleted, const ServedJob& job) {
  const JobRecord& record = job.record();
  if (const Lanes::Listed latest = lanes.find(record.name); latest && latest->record.key > record.key)
    return invalid("a later job has the name ", quote(record.name),
                   "; give that one more rounds, or delete it");
  const auto check = [&](const JobRecord& other, const Result<JobDefinition>& definition) -> Status {
    if (!job.privacy() || other.key <= record.key || !may_have_counted(other, definition, job)) return {};
    return invalid("the later private job ", quote(other.name),
                   " has counted what this one would spend, so that cannot grow; "
                   "submit a new job, with this one's model as its initial_weights and a budget for all");
  };
  for (const Lanes::Listed& other : lanes.jobs()) RP_TRY(check(other->record, other->definition));
  for (const DeletedJob& other : deleted) RP_TRY(check(other.record, other.definition));
  return {};
}

}  // namespace redpoll
