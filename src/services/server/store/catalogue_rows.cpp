#include "services/server/store/catalogue_rows.h"

#include "services/common/secrets.h"
#include "services/server/store/schema.h"

namespace redpoll {
namespace {

constexpr std::string_view kReopenedNote = "reopened";

// False if the job has no row there.
bool purge_table(Database& database, const Transaction& transaction, const Table& table, int64_t job) {
  constexpr int64_t kRowsAtOnce = 1000;
  const char* any = interned(text("SELECT 1 FROM ", table.name, " WHERE job = ? LIMIT 1"));
  if (database.read_integer(any, {job}) == 0) return false;
  transaction.write(interned(text("DELETE FROM ", table.name, " WHERE (", table.key, ") IN (SELECT ",
                                  table.key, " FROM ", table.name, " WHERE job = ? LIMIT ?)")),
                    {job, std::string_view(table.name) == "blobs" ? 1 : kRowsAtOnce});
  return true;
}

}  // namespace

CatalogueRevision read_catalogue_revision(Database& database) {
  CatalogueRevision revision;
  database.read(
      "SELECT (SELECT max(job) FROM jobs), max(job), count(*),"
      " (SELECT content FROM notes WHERE job = ? AND name = ?) FROM deleted_jobs",
      {kNoJob, kReopenedNote}, [&](const SqlRow& row) {
        revision = {std::max(row.integer(0), row.integer(1)), row.integer(2), std::string(row.text(3))};
      });
  return revision;
}

int64_t last_key_of_name(Database& database, std::string_view name) {
  return database.read_integer("SELECT max(job) FROM jobs WHERE name = ?", {name});
}

void note_reopening(const Transaction& transaction) {
  write_note(transaction, kNoJob, kReopenedNote, random_hex(8));
}

std::vector<DeletedJob> read_deleted_jobs(Database& database) {
  std::vector<DeletedJob> jobs;
  database.read("SELECT * FROM deleted_jobs ORDER BY job", {}, [&](const SqlRow& row) {
    const JobRecord record{
        .key = row.integer(0), .id = std::string(row.text(1)), .name = std::string(row.text(2))};
    Result<JobRow> read = row_of(record, row.text(3));
    jobs.push_back({read.ok() ? std::move(*read) : JobRow{record, read.error()}, std::string(row.text(4))});
  });
  return jobs;
}

std::set<int64_t> read_deleted_keys(Database& database) {
  std::set<int64_t> keys;
  database.read("SELECT job FROM deleted_jobs", {}, [&](const SqlRow& row) { keys.insert(row.integer(0)); });
  return keys;
}

bool is_deleted(Database& database, int64_t job) {
  return database.read_integer("SELECT 1 FROM deleted_jobs WHERE job = ?", {job}) != 0;
}

void delete_job(const Transaction& transaction, const DeletedJob& job) {
  const JobRecord& record = job.record;
  transaction.write("DELETE FROM jobs WHERE job = ?", {record.key});
  transaction.write("DELETE FROM summaries WHERE job = ?", {record.key});
  transaction.write("DELETE FROM jobs_apart WHERE job = ?", {record.key});
  const std::string definition = job.definition.ok() ? encode_definition(*job.definition, job.steering) : "";
  transaction.write("INSERT INTO deleted_jobs VALUES (?, ?, ?, ?, ?)",
                    {record.key, record.id, record.name, definition, job.spend});
}

// Every job has a row in `rounds`, and those go last.
std::optional<int64_t> job_to_purge(Database& database) {
  const int64_t job = database.read_integer(
      "SELECT job FROM deleted_jobs WHERE EXISTS (SELECT 1 FROM rounds WHERE rounds.job = deleted_jobs.job) "
      "LIMIT 1");
  return job == kNoJob ? std::nullopt : std::optional(job);
}

void purge_some(Database& database, const Transaction& transaction, int64_t job) {
  const Table* rounds = nullptr;
  for (const Table& table : server_tables()) {
    const std::string_view name = table.name;
    if (name == "rounds") rounds = &table;
    if (name != "rounds" && name != "deleted_jobs" && purge_table(database, transaction, table, job)) return;
  }
  if (rounds != nullptr) purge_table(database, transaction, *rounds, job);
}

std::map<int64_t, std::string> read_jobs_apart(Database& database) {
  std::map<int64_t, std::string> ids;
  if (!database.has_table("jobs_apart")) return ids;
  database.read("SELECT job, id FROM jobs JOIN jobs_apart USING (job)", {},
                [&](const SqlRow& row) { ids[row.integer(0)] = row.text(1); });
  return ids;
}

void set_job_apart(const Transaction& transaction, int64_t job) {
  for (const Table& table : server_tables()) {
    if (table.name != std::string_view("jobs"))
      transaction.write(interned(text("DELETE FROM ", table.name, " WHERE job = ?")), {job});
  }
  // It would go on letting devices in after the token was replaced, if ever the file were lost.
  transaction.write("UPDATE jobs SET token_hash = '' WHERE job = ?", {job});
  transaction.write("INSERT INTO jobs_apart VALUES (?)", {job});
}

}  // namespace redpoll
