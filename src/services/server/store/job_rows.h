// The table of jobs: who each is, and its definition.
#pragma once

#include <vector>

#include "services/server/store/records.h"
#include "services/sql/database.h"

namespace redpoll {

/// What a server needs of a job at once. It is small, and holds no secret.
struct JobDefinition {
  Job job;
  std::string model_sha256;       // of the model with its first weights
  std::string evaluation_sha256;  // empty if there is no evaluation data
  std::string jwt_keys;           // the content of `devices.jwt_key`
  std::string token_hash;         // of the content of `devices.token_file`; empty if there is none
};

std::string encode_definition(const JobDefinition& definition);
Result<JobDefinition> decode_definition(std::string_view json);

struct JobRow {
  JobRecord record;
  Result<JobDefinition> definition;  // or why it is damaged
};

/// Those with a key from `first` to `last`, in order.
std::vector<JobRow> read_job_rows(Database& database, int64_t first, int64_t last);

void write_job_row(Database& database, const JobRecord& record, const JobDefinition& definition);

}  // namespace redpoll
