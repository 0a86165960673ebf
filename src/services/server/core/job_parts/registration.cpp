#include "services/server/core/job_parts/registration.h"

#include <algorithm>

#include "host/job/access_keys.h"
#include "host/job/job_changes.h"
#include "services/server/core/package.h"

namespace redpoll {

Registration::Registration(Database& database, JobStore& store, const JobRow& row)
    : database_(database), store_(store), record_(row.record) {
  definition_.job.name = record_.name;
  if (row.definition.ok()) definition_ = *row.definition;
}

void Registration::reload() {
  for (JobRow& row : read_job_rows(database_, record_.key, record_.key)) adopt(std::move(row));
}

void Registration::adopt(JobRow row) {
  record_.token_hash = std::move(row.record.token_hash);
  if (!row.definition.ok()) return store_.damage().note(row.definition.error().message);
  // Callers may hold references into a definition that has not changed.
  if (encode_definition(*row.definition, row.steering) != encode_definition(definition_, steering_)) {
    definition_ = std::move(*row.definition);
    steering_ = std::move(row.steering);
    ++revision_;
  }
}

const Job& Registration::job_of_task(int64_t id) const {
  const auto found = std::ranges::upper_bound(steering_.earlier, id, {}, &Steering::EarlierTerms::end_task);
  return found != steering_.earlier.end() ? found->job : job();
}

std::vector<std::string> differences_from(JobDefinition stored, const Steering& steering,
                                          const JobDefinition& given) {
  if (steering.pending) stored.job = *steering.pending;
  std::vector<std::string> differences = definition_differences(stored, given);
  const Tree settings = settings_of(given.job);
  const Tree present = settings_of(stored.job);
  std::erase_if(differences, [&](const std::string& sentence) {
    const std::string key = sentence.substr(0, sentence.find(' '));
    if (steering.has_changed("federation.updates_per_round") && !given.job.has(key) &&
        keeps_first_default(given.job, key))
      return true;
    const Tree* value = settings.find(key);
    const Tree* now = present.find(key);
    // One of the two may only spell out the other's default.
    return value != nullptr &&
           (steering.has_had(key, *value) || (now != nullptr && to_json(*now) == to_json(*value)));
  });
  return differences;
}

std::vector<std::string> Registration::differences_from(const JobDefinition& given) const {
  return redpoll::differences_from(definition_, steering_, given);
}

void Registration::steer(const Transaction& transaction, Job job, Steering steering) {
  store_.amend(transaction);
  definition_.job = std::move(job);
  steering_ = std::move(steering);
  ++revision_;
  write_job_row(transaction, record_, definition_, steering_);
}

void Registration::set_token_hash(const Transaction& transaction, std::string hash) {
  store_.amend(transaction);
  record_.token_hash = std::move(hash);
  write_token_hash(transaction, record_);
}

void Registration::set_signatures(const Transaction& transaction, std::string lines) {
  if (lines == definition_.signatures) return;
  store_.amend(transaction);
  definition_.signatures = std::move(lines);
  write_job_row(transaction, record_, definition_, steering_);
}

Status Registration::renew_access(const Transaction& transaction, const JobDefinition& given) {
  const bool has_new_token = !given.token_hash.empty() && given.token_hash != definition_.token_hash;
  if (!has_new_token && given.jwt_keys == definition_.jwt_keys && given.jwks == definition_.jwks &&
      given.jwks_path == definition_.jwks_path && has_same_access(given.job, job()) &&
      given.job.masking.unmasker == job().masking.unmasker &&
      given.job.serving.base_url == job().serving.base_url)
    return {};
  if (has_new_token) set_token_hash(transaction, given.token_hash);
  store_.amend(transaction);
  const auto every_key = [](const std::string&) { return true; };
  Job renewed = RP_TRY(with_settings_of(given.job, job(), every_key));
  if (steering_.pending)
    steering_.pending = RP_TRY(with_settings_of(given.job, *steering_.pending, every_key));
  // The stored package stays, which an earlier release may have written with its base inside.
  const std::string base = definition_.base_sha256;
  const std::string signatures = definition_.signatures;
  definition_ = given;
  definition_.signatures = signatures;
  definition_.base_sha256 = base;
  definition_.job = std::move(renewed);
  write_job_row(transaction, record_, definition_, steering_);
  return {};
}

}  // namespace redpoll
