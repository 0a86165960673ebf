#include "services/server/state_copy.h"

#include <algorithm>
#include <deque>
#include <filesystem>
#include <limits>

#include "services/server/core/jobs.h"
#include "services/server/core/privacy_spend.h"
#include "services/server/server_folder.h"
#include "services/server/store/notes.h"
#include "services/server/store/schema.h"
#include "services/sql/database_files.h"
#include "services/sql/postgres/postgres.h"

namespace redpoll {
namespace {

namespace fs = std::filesystem;

// A page of rows is in memory at once, and a blob's part has half a megabyte.
constexpr int kBlobsAtOnce = 16;
constexpr int kRowsAtOnce = 4096;

std::string places_for(size_t values) { return join(std::vector<std::string>(values, "?")); }

// The same wherever the command is run.
std::string lasting_name(const std::string& place, const std::string& name) {
  std::error_code ignored;
  return postgres::is_url(place)
             ? name
             : (fs::absolute(place, ignored) / "").lexically_normal().parent_path().string();
}

// Reads all that has a checksum.
Status verify_jobs(Database& database, const std::string& name) {
  for (const JobRow& row : read_job_rows(database, 1, std::numeric_limits<int64_t>::max())) {
    JobStore store(database, row.record.key);
    store.reload();
    if (!row.definition.ok()) store.damage().note(row.definition.error().message);
    if (const Result<Bytes> package = store.package(); package.ok()) {
      const Result<JobPackage> decoded = decode_package(*package, false);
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

class Copier {
 public:
  Copier(std::unique_ptr<Database> source, std::unique_ptr<Database> target)
      : source_(std::move(source)), target_(std::move(target)) {}

  Status copy(const StateCopyOptions& options, StateCopy& done) {
    target_->take_turn();
    for (const Table& table : server_tables()) {
      target_->read(kept(text("SELECT job FROM ", table.name, " LIMIT 1")), {}, [&](const SqlRow&) {
        target_->fail(invalid(done.to, ": it already holds a server's state; copy to an empty database"));
      });
    }
    for (const Table& table : server_tables()) {
      const int64_t rows = copy_table(table);
      done.rows += rows;
      if (std::string_view(table.name) == "jobs") done.jobs = rows;
    }
    target_->write("DELETE FROM notes WHERE job = ? AND name = ?", {kNoJob, kMovedNote});
    if (source_->failure()) return *source_->failure();
    if (!options.allows_damage) RP_TRY(verify_jobs(*target_, done.from));
    options.moves ? note_move(*target_) : mark_as_copy(*target_);
    if (target_->failure()) return *target_->failure();
    if (options.moves) write_note(*source_, kNoJob, kMovedNote, lasting_name(options.to, done.to));
    RP_TRY(source_->commit());
    return target_->commit();
  }

 private:
  const char* kept(std::string sql) { return statements_.emplace_back(std::move(sql)).c_str(); }

  // An older release's rows lack the last columns. PostgreSQL gives those their defaults by itself, and
  // SQLite only if the others are named.
  std::string insert_for(const Table& table, size_t values) {
    std::vector<std::string> columns;
    if (!target_->is_shared()) {
      target_->read("SELECT name FROM pragma_table_info(?) ORDER BY cid LIMIT ?",
                    {table.name, static_cast<int64_t>(values)},
                    [&](const SqlRow& row) { columns.emplace_back(row.text(0)); });
    }
    return text("INSERT INTO ", table.name, columns.empty() ? "" : text(" (", join(columns), ")"),
                " VALUES (", places_for(values), ")");
  }

  int64_t copy_table(const Table& table) {
    const auto key_size = static_cast<size_t>(std::ranges::count(std::string_view(table.key), ',') + 1);
    const int page = std::string_view(table.name) == "blobs" ? kBlobsAtOnce : kRowsAtOnce;
    const std::string order = text(" ORDER BY ", table.key, " LIMIT ", page);
    const char* first = kept(text("SELECT * FROM ", table.name, order));
    const char* next = kept(
        text("SELECT * FROM ", table.name, " WHERE (", table.key, ") > (", places_for(key_size), ")", order));
    const char* insert = nullptr;
    int64_t rows = 0;
    for (Key last; !target_->failure();) {
      const int64_t before = rows;
      const Key after = std::exchange(last, {});
      source_->read(rows == 0 ? first : next, after.values, [&](const SqlRow& row) {
        if (insert == nullptr) insert = kept(insert_for(table, row.values().size()));
        target_->write(insert, row.values());
        if (++rows == before + page) last.keep(row.values().first(key_size));
      });
      if (rows < before + page) break;
    }
    return rows;
  }

  // A row's key, beyond the visit to the row.
  struct Key {
    void keep(std::span<const SqlValue> of_row) {
      for (const SqlValue& value : of_row) {
        const auto* words = std::get_if<std::string_view>(&value);
        values.push_back(words != nullptr ? SqlValue(std::string_view(texts.emplace_back(*words))) : value);
      }
    }

    std::deque<std::string> texts;
    std::vector<SqlValue> values;
  };

  std::deque<std::string> statements_;
  std::unique_ptr<Database> source_;
  std::unique_ptr<Database> target_;
};

Result<std::unique_ptr<Database>> open_source(const StateCopyOptions& options, const StateCopy& names) {
  const std::string& place = options.from;
  std::unique_ptr<Database> source =
      RP_TRY(postgres::is_url(place) ? postgres::open(RP_TRY(postgres::address_of(place)), server_schema(),
                                                      options.moves ? Access::kResume : Access::kSnapshot)
                                     : Database::open(ServerFolder::database_in(place), server_schema(),
                                                      options.moves ? Access::kResume : Access::kSnapshot));
  if (!options.moves) return source;
  source->take_turn();
  const std::optional<std::string> earlier = read_note(*source, kNoJob, kMovedNote);
  if (earlier && *earlier != lasting_name(options.to, names.to))
    return invalid(names.from, ": it was already moved to ", *earlier);
  return source;
}

// What an interrupted copy may have left in a folder. The last marks it as such, and so is the last to go.
std::vector<std::string> leftovers_in(const std::string& folder) {
  const std::string partial = ServerFolder::partial_in(folder);
  return {folder + "/admin.token",
          folder + "/tokens",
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
  RP_TRY(Copier(std::move(source), RP_TRY(Database::open(partial, server_schema()))).copy(options, done));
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
  StateCopy done{RP_TRY(name_of_state(options.from)), RP_TRY(name_of_state(options.to))};
  std::optional<ServerFolder> retired;
  if (!postgres::is_url(options.from)) {
    if (!is_there(ServerFolder::database_in(options.from)))
      return Error{ErrorKind::kNotFound, text(options.from, ": it is not a server's state folder")};
    if (options.moves) retired.emplace(RP_TRY(ServerFolder::open(options.from)));
  }
  std::unique_ptr<Database> source = RP_TRY(open_source(options, done));
  if (postgres::is_url(options.to)) {
    RP_TRY(Copier(std::move(source),
                  RP_TRY(postgres::open(RP_TRY(postgres::address_of(options.to)), server_schema())))
               .copy(options, done));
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
