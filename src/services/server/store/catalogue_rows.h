// The rows that say which jobs a server has, and has had.
#pragma once

#include <set>
#include <vector>

#include "services/server/store/job_rows.h"

namespace redpoll {

/// It differs after any job was added, deleted or reopened.
struct CatalogueRevision {
  int64_t last_key = 0;  // no key is used twice
  int64_t deleted = 0;
  std::string reopened;

  bool operator==(const CatalogueRevision&) const = default;
};

CatalogueRevision read_catalogue_revision(Database& database);
void note_reopening(const Transaction& transaction);

/// What stays of a job that was deleted.
struct DeletedJob : JobRow {
  /// The JSON of its privacy stamp: "null" if it released nothing, and empty if damage had hidden that.
  std::string spend;
};

/// Oldest first.
std::vector<DeletedJob> read_deleted_jobs(Database& database);
std::set<int64_t> read_deleted_keys(Database& database);
bool is_deleted(Database& database, int64_t job);
/// Deletes all of its rows, and stores what stays.
void delete_job(const Transaction& transaction, const DeletedJob& job);

/// The jobs whose rows are in a file of their own, with their ids. Here each has only its row in `jobs`, as
/// that was at first.
std::map<int64_t, std::string> read_jobs_apart(Database& database);
/// Deletes the job's other rows.
void set_job_apart(const Transaction& transaction, int64_t job);

}  // namespace redpoll
