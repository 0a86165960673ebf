#include "services/server/store/catalogue_rows.h"

#include "services/common/secrets.h"
#include "services/server/store/schema.h"

namespace redpoll {
namespace {

constexpr std::string_view kReopenedNote = "reopened";

void delete_rows_but_of(const Transaction& transaction, int64_t job, std::string_view spared_table) {
  for (const Table& table : server_tables()) {
    if (table.name != spared_table)
      transaction.write(interned(text("DELETE FROM ", table.name, " WHERE job = ?")), {job});
  }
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
  delete_rows_but_of(transaction, record.key, "");
  transaction.write("DELETE FROM jobs_apart WHERE job = ?", {record.key});
  const std::string definition = job.definition.ok() ? encode_definition(*job.definition, job.steering) : "";
  transaction.write("INSERT INTO deleted_jobs VALUES (?, ?, ?, ?, ?)",
                    {record.key, record.id, record.name, definition, job.spend});
}

std::map<int64_t, std::string> read_jobs_apart(Database& database) {
  std::map<int64_t, std::string> ids;
  if (!database.has_table("jobs_apart")) return ids;
  database.read("SELECT job, id FROM jobs JOIN jobs_apart USING (job)", {},
                [&](const SqlRow& row) { ids[row.integer(0)] = row.text(1); });
  return ids;
}

void set_job_apart(const Transaction& transaction, int64_t job) {
  delete_rows_but_of(transaction, job, "jobs");
  transaction.write("INSERT INTO jobs_apart VALUES (?)", {job});
}

}  // namespace redpoll
