// The table of jobs: who each is, and its definition.
#pragma once

#include <vector>

#include "services/server/core/package.h"
#include "services/server/store/records.h"
#include "services/sql/database.h"

namespace redpoll {

struct JobRow {
  JobRecord record;
  Result<JobDefinition> definition;  // or why it is damaged
};

/// Those with a key from `first` to `last`, in order.
std::vector<JobRow> read_job_rows(Database& database, int64_t first, int64_t last);

void write_job_row(Database& database, const JobRecord& record, const JobDefinition& definition);

}  // namespace redpoll
