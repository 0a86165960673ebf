#include "services/server/state_copy.h"

#include <filesystem>
#include <limits>
#include <set>

#include "services/server/core/job_parts/privacy_spend.h"
#include "services/server/core/package.h"
#include "services/server/server_folder.h"
#include "services/server/store/bases.h"
#include "services/server/store/job_files.h"
#include "services/server/store/schema.h"
#include "services/server/store/table_copy.h"
#include "services/sql/database_files.h"
#include "services/sql/postgres/postgres.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

// A name for the state that is the same wherever the command is run.
std::string lasting_name(const std::string& location, const std::string& name) {
  std::error_code ignored;
  return postgres::is_url(location)
             ? name
             : (fs::absolute(location, ignored) / "").lexically_normal().parent_path().string();
}

// Reads all that has a checksum.
Status verify_jobs(Database& database, const std::string& name) {
  for (const JobRow& row : read_job_rows(database, 1, std::numeric_limits<int64_t>::max())) {
    JobStore store(database, row.record.key);
    store.reload();
    if (!row.definition.ok()) store.damage().note(row.definition.error().message);
    // A detached model cannot be read alone. Its bytes have their checksum, and its base is hashed as it is
    // copied.
    const bool is_detached = row.definition.ok() && !row.definition->base_sha256.empty();
    if (const Result<Bytes> package = store.package(); package.ok() && !is_detached) {
      const Result<JobPackage> decoded = read_package(*package);
      if (!decoded.ok()) store.damage().note(decoded.error().message);
    }
    for (const int64_t version : store.kept_versions()) store.weights_file(version, true);
    if (!is_over(store.state().phase)) store.check_round();
    if (const std::string damage = store.damage().description(); !damage.empty())
      return invalid(name, ": the job ", quote(row.record.name), " is damaged: ", damage,
                     ". Nothing was copied; --allow-damage copies the state as it is");
  }
  return {};
}

// Those that no job names stay behind.
Status copy_bases(Database& source, Database& target, const Transaction& transaction,
                  const StateCopyOptions& options, const std::string& name) {
  std::set<std::string> copied;
  for (const JobRow& row : read_job_rows(target, 1, std::numeric_limits<int64_t>::max())) {
    const std::string hash = row.definition.ok() ? row.definition->base_sha256 : "";
    if (hash.empty() || !copied.insert(hash).second) continue;
    Status status = Bases(source, options.from).copy_to(Bases(target, options.to), transaction, hash);
    if (status.ok()) continue;
    if (status.error().kind == ErrorKind::kIo) return status;
    if (options.allows_damage) continue;
    return invalid(name, ": the job ", quote(row.record.name), " is damaged: ", status.error().message,
                   ". Nothing was copied; --allow-damage copies the state without that base");
  }
  return {};
}

// The jobs that have files of their own join the others. Each is as it was at one moment.
Result<int64_t> copy_jobs(Database& source, Database& target, const Transaction& transaction,
                          const StateCopyOptions& options) {
  int64_t rows = 0;
  int64_t next = kNoJob;
  for (const auto& [key, id] : read_jobs_apart(source)) {
    const Result<std::unique_ptr<Database>> own = JobFiles(options.from).open(id, Access::kSnapshot);
    if (!own.ok() && options.allows_damage) continue;
    if (!own.ok()) {
      return invalid(own.error().message,
                     ". Nothing was copied. If that job has just been deleted, run the same command again; "
                     "--allow-damage copies the state without its file");
    }
    rows += copy_rows(source, target, transaction, {std::exchange(next, key + 1), key - 1});
    rows += copy_rows(**own, target, transaction, {key, key});
    RP_TRY((*own)->commit());
  }
  rows += copy_rows(source, target, transaction, {next, std::numeric_limits<int64_t>::max()});
  transaction.write("DELETE FROM notes WHERE job = ? AND name = ?", {kNoJob, kMovedNote});
  if (source.failure()) return *source.failure();
  return rows;
}

Status copy_database(std::unique_ptr<Database> source, std::unique_ptr<Database> target,
                     const StateCopyOptions& options, StateCopy& done) {
  const Transaction transaction = target->lock();
  if (has_any_row(*target))
    return invalid(done.to, ": it already holds a server's state; copy to an empty database");
  done.rows = RP_TRY(copy_jobs(*source, *target, transaction, options));
  done.jobs = std::ssize(read_job_ids(*target));
  RP_TRY(copy_bases(*source, *target, transaction, options, done.from));
  if (!options.allows_damage) RP_TRY(verify_jobs(*target, done.from));
  options.moves ? note_move(*target) : mark_as_copy(*target, transaction);
  if (target->failure()) return *target->failure();
  if (options.moves) write_note(source->lock(), kNoJob, kMovedNote, lasting_name(options.to, done.to));
  RP_TRY(source->commit());
  return target->commit();
}

Result<std::unique_ptr<Database>> open_source(const StateCopyOptions& options, const StateCopy& names) {
  const Access access = options.moves ? Access::kResume : Access::kSnapshot;
  std::unique_ptr<Database> source =
      RP_TRY(postgres::is_url(options.from)
                 ? postgres::open(RP_TRY(postgres::address_of(options.from)), server_schema(), access)
                 : Database::open(ServerFolder::database_in(options.from), server_schema(), access));
  if (!options.moves) return source;
  source->lock();
  const std::optional<std::string> earlier = read_note(*source, kNoJob, kMovedNote);
  if (earlier && *earlier != lasting_name(options.to, names.to))
    return invalid(names.from, ": it was already moved to ", *earlier);
  return source;
}

// What an interrupted copy may have left in a folder. The last marks it as such, and so is the last to go.
std::vector<std::string> leftovers_in(const std::string& folder) {
  const std::string partial = ServerFolder::partial_in(folder);
  return {folder + "/admin.token",
          folder + "/read-only.token",
          folder + "/tokens",
          Bases::folder_in(folder),
          ServerFolder::database_in(folder) + "-wal",
          DatabaseFiles::count_file_of(ServerFolder::database_in(folder)),
          partial + "-wal",
          partial + "-shm",
          partial + "-journal",
          DatabaseFiles::count_file_of(partial),
          partial};
}

Status check_empty(const std::string& folder) {
  const bool was_interrupted = is_there(ServerFolder::partial_in(folder));
  if (was_interrupted && !is_there(ServerFolder::database_in(folder))) return {};
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    const fs::path name = entry.path().filename();
    if (name != "lock" && name != "lost+found")
      return invalid(folder, ": it is not empty; copy to a new folder");
  }
  return {};
}

Status copy_to_folder(std::unique_ptr<Database> source, const ServerFolder& folder,
                      const StateCopyOptions& options, StateCopy& done) {
  // Under another name until it is whole. No server starts in a folder that has this file.
  const std::string partial = ServerFolder::partial_in(folder.path());
  RP_TRY(DatabaseFiles(partial).create_empty());
  std::error_code failure;
  for (const std::string& path : leftovers_in(folder.path())) {
    if (path != partial) fs::remove_all(path, failure);
  }
  RP_TRY(DatabaseFiles(partial).create());
  if (!postgres::is_url(options.from)) RP_TRY(folder.copy_tokens_from(options.from));
  RP_TRY(copy_database(std::move(source), RP_TRY(Database::open(partial, server_schema())), options, done));
  fs::remove(partial + "-shm", failure);
  for (const auto& [from, to] :
       {std::pair(partial + "-wal", folder.database() + "-wal"),
        {DatabaseFiles::count_file_of(partial), DatabaseFiles::count_file_of(folder.database())},
        {partial, folder.database()}}) {
    if (is_there(from)) fs::rename(from, to, failure);
    if (failure) return Error{ErrorKind::kIo, text(done.to, ": ", failure.message())};
  }
  return folder.sync();
}

}  // namespace

Result<StateCopy> copy_state(const StateCopyOptions& options) {
  StateCopy done{.from = RP_TRY(name_of_state(options.from)), .to = RP_TRY(name_of_state(options.to))};
  std::optional<ServerFolder> retired;
  if (!postgres::is_url(options.from)) {
    if (!is_there(ServerFolder::database_in(options.from)))
      return Error{ErrorKind::kNotFound, text(options.from, ": it is not a server's state folder")};
    if (options.moves) retired.emplace(RP_TRY(ServerFolder::open(options.from)));
  }
  std::unique_ptr<Database> source = RP_TRY(open_source(options, done));
  if (postgres::is_url(options.to)) {
    RP_TRY(copy_database(std::move(source),
                         RP_TRY(postgres::open(RP_TRY(postgres::address_of(options.to)), server_schema())),
                         options, done));
    return done;
  }
  RP_TRY(check_empty(options.to));
  const bool is_new = !is_there(options.to);
  const ServerFolder folder = RP_TRY(ServerFolder::open(options.to));
  RP_TRY(check_empty(options.to));  // another copy may have ended meanwhile
  const Status status = copy_to_folder(std::move(source), folder, options, done);
  if (status.ok()) return done;
  std::error_code ignored;
  for (const std::string& path : is_new ? std::vector{options.to} : leftovers_in(options.to))
    fs::remove_all(path, ignored);
  return status.error();
}

}  // namespace redpoll
