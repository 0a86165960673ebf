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
/// Of the latest job of this name; 0 if there is none.
int64_t last_key_of_name(Database& database, std::string_view name);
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
/// Stores what stays of it, in place of its row and its summary. Its other rows are left to `purge_some`.
void delete_job(const Transaction& transaction, const DeletedJob& job);
/// The key of a deleted job that still has rows; nothing if none has.
std::optional<int64_t> job_to_purge(Database& database);
/// Deletes a few of a deleted job's rows: so few that no job waits long for that, and a nearly full disk has
/// room to log it.
void purge_some(Database& database, const Transaction& transaction, int64_t job);

/// The jobs whose rows are in a file of their own, with their ids. Here each has only its row in `jobs`, as
/// that was at first.
std::map<int64_t, std::string> read_jobs_apart(Database& database);
/// Deletes the job's other rows.
void set_job_apart(const Transaction& transaction, int64_t job);

}  // namespace redpoll
