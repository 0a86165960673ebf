// The rows by which a server finds its jobs: each one's record and definition, its latest summary, and notes.
#pragma once

#include <map>
#include <vector>

#include "services/server/store/records.h"
#include "services/server/store/steering.h"
#include "services/sql/database.h"

namespace redpoll {

/// What a server needs of a job at once. It is small, and holds no secret.
struct JobDefinition {
  Job job;
  std::string model_sha256;       // of the model with its first weights
  std::string evaluation_sha256;  // empty if there is no evaluation data
  std::string jwt_keys;           // the content of `devices.jwt_key`
  std::string token_hash;         // of the content of `devices.token_file`; empty if there is none
  std::string base_sha256;        // empty unless the package's model is detached
  std::string jwks;               // the public keys that the file `devices.jwks` had
  std::string jwks_path;          // of that file, only if the server itself has read the job's file
  std::string signatures;         // from `devices.signature`, or a later order; see core/signing.h
};

std::string encode_definition(const JobDefinition& definition, const Steering& steering = {});
Result<JobDefinition> decode_definition(std::string_view json);

struct JobRow {
  JobRecord record;
  Result<JobDefinition> definition;  // or why it is damaged
  Steering steering;
};

/// From what `encode_definition` gave.
Result<JobRow> row_of(const JobRecord& record, std::string_view json);

/// The jobs with a key from `first` to `last`, in order.
std::vector<JobRow> read_job_rows(Database& database, int64_t first, int64_t last);

void write_job_row(const Transaction& transaction, const JobRecord& record, const JobDefinition& definition,
                   const Steering& steering = {});

void write_token_hash(const Transaction& transaction, const JobRecord& record);

/// Each job's id, by its key.
std::map<int64_t, std::string> read_job_ids(Database& database);

/// A job's `JobSummary` as text; `nullopt` if it is damaged.
std::optional<std::string> read_summary(Database& database, int64_t job);

struct SummaryNews {
  std::optional<int64_t> revision;     // which rises with each write; nothing if there is no summary
  std::optional<std::string> summary;  // as from `read_summary`, unless the revision is the known one
};

SummaryNews read_summary_news(Database& database, int64_t job, int64_t known_revision);

struct StatePresence {
  std::string moved_to;  // where `state copy --move` has taken the state; empty if it has not
  int64_t last_key = 0;  // of any job, deleted or not
};

/// One statement, since a replica asks each time that it takes the lock.
StatePresence read_presence(Database& database);

// Notes are small texts by name, of a job or, under `kNoJob`, of the server.

/// The server's note on where `state copy --move` has taken its state.
constexpr std::string_view kMovedNote = "moved_to";

inline std::optional<std::string> read_note(Database& database, int64_t job, std::string_view name) {
  std::optional<std::string> content;
  database.read("SELECT content FROM notes WHERE job = ? AND name = ?", {job, name},
                [&](const SqlRow& row) { content = row.text(0); });
  return content;
}

inline void write_note(const Transaction& transaction, int64_t job, std::string_view name,
                       std::string_view content) {
  transaction.write(
      "INSERT INTO notes VALUES (?, ?, ?) ON CONFLICT (job, name) DO UPDATE SET content = excluded.content",
      {job, name, content});
}

}  // namespace redpoll
