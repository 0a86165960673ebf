#include "services/server/core/job_parts/registration.h"

#include "host/job/access_keys.h"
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
  if (encode_definition(*row.definition) != encode_definition(definition_))
    definition_ = std::move(*row.definition);
}

void Registration::set_token_hash(const Transaction& transaction, std::string hash) {
  store_.amend(transaction);
  record_.token_hash = std::move(hash);
  write_token_hash(transaction, record_);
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
  const int64_t format = job().format;
  // The stored package stays, which an earlier release may have written with its base inside.
  const std::string base = definition_.base_sha256;
  definition_ = given;
  definition_.base_sha256 = base;
  definition_.job = RP_TRY(job_from_tree(tree_of(given.job), {.format = format}));
  write_job_row(transaction, record_, definition_);
  return {};
}

}  // namespace redpoll
