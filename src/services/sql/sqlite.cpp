// The embedded database: a file that one process owns.
#include <sqlite3.h>

#include <filesystem>
#include <system_error>
#include <unordered_map>

#include "base/overloaded.h"
#include "services/common/log.h"
#include "services/sql/database.h"
#include "services/sql/database_files.h"
#include "services/sql/paced_files.h"

namespace redpoll {
namespace {

// Each page of the log costs two system calls, so a sum wants large pages; a task's row wants small ones.
constexpr const char* kFormat = "PRAGMA page_size = 16384; PRAGMA auto_vacuum = INCREMENTAL";
constexpr const char* kSettings =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
    "PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -16384; PRAGMA secure_delete = ON;"
    "PRAGMA temp_store = MEMORY;"
    // On Apple's systems a plain fsync leaves the data in the drive's cache.
    "PRAGMA fullfsync = ON; PRAGMA checkpoint_fullfsync = ON";

// Only an operator's own tool can hold the lock, and not for long.
constexpr int kBusyMilliseconds = 2000;

std::string uri_of(const std::string& path, std::string_view parameters) {
  std::error_code shows_when_opening;
  std::string uri = "file://";
  for (const char character : std::filesystem::absolute(path, shows_when_opening).string())
    uri += character == '%' ? "%25" : character == '?' ? "%3F" : character == '#' ? "%23" : text(character);
  return text(uri, "?", parameters);
}

int bind(sqlite3_stmt* statement, int index, const SqlValue& value) {
  // SQLite takes a null pointer for NULL, which an empty text is not.
  const auto start = [](std::string_view content) { return content.empty() ? "" : content.data(); };
  return std::visit(Overloaded{
                        [&](std::monostate) { return sqlite3_bind_null(statement, index); },
                        [&](int64_t number) { return sqlite3_bind_int64(statement, index, number); },
                        [&](double number) { return sqlite3_bind_double(statement, index, number); },
                        [&](std::string_view content) {
                          return sqlite3_bind_text64(statement, index, start(content), content.size(),
                                                     nullptr, SQLITE_UTF8);
                        },
                        [&](ByteView bytes) {
                          return sqlite3_bind_blob64(statement, index, start(as_text(bytes)), bytes.size(),
                                                     nullptr);
                        },
                    },
                    value);
}

SqlValue value_in(sqlite3_stmt* statement, int column) {
  const int type = sqlite3_column_type(statement, column);
  if (type == SQLITE_NULL) return {};
  if (type == SQLITE_INTEGER) return int64_t{sqlite3_column_int64(statement, column)};
  if (type == SQLITE_FLOAT) return sqlite3_column_double(statement, column);
  const auto* start = static_cast<const std::byte*>(sqlite3_column_blob(statement, column));
  const ByteView bytes(start, static_cast<size_t>(sqlite3_column_bytes(statement, column)));
  return type == SQLITE_TEXT ? SqlValue(as_text(bytes)) : SqlValue(bytes);
}

class Sqlite final : public Database {
 public:
  Sqlite(const std::string& path, const Schema& schema) : path_(path), schema_(schema), files_(path) {}

  ~Sqlite() override {
    for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
    sqlite3_close(handle_);
  }

  Status start(Access access) {
    const bool serves = access != Access::kSnapshot;
    // Before the database is read, as another process may be committing.
    const std::optional<int64_t> recorded = files_.recorded_commits();
    const bool is_new = access == Access::kServe &&
                        (recorded ? *recorded == 0 : !files_.size_of("") && !files_.size_of("-wal"));
    if (is_new && !files_.size_of("")) RP_TRY(files_.create());
    // SQLite would delete the log of an empty file.
    if (!is_new && files_.size_of("").value_or(0) == 0)
      return lost(files_.size_of("") ? "it is empty" : "it is missing");
    if (!recorded && files_.index_shows_loss()) return lost("its -wal file is missing, cut or damaged");
    serves ? connect(text("mode=rw&vfs=", paced_vfs())) : connect_to_read();
    // Before the settings, which would change a file that is not ours.
    const int64_t version = checked_version(is_new);
    const bool counts_commits = has_table("commits");
    const int64_t commits = counts_commits ? stored_commits() : 0;
    if (commits < recorded) {
      fail(lost(text("it has ", commits, " of the ", *recorded, " commits that ",
                     DatabaseFiles::count_file_of(path_),
                     " counts, so its -wal file is missing, cut or damaged, or it is an older copy")));
    }
    RP_TRY(commit());
    if (!serves) return {};

    RP_TRY(files_.keep_private());
    if (version == 0) execute(kFormat);
    execute(kSettings);
    if (failure()) return *failure();
    sqlite3_db_config(handle_, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
    // The log's index must outlive the server, since it could not be made again on a full disk.
    int persists = 1;
    sqlite3_file_control(handle_, "main", SQLITE_FCNTL_PERSIST_WAL, &persists);
    if (version > 0 && !counts_commits) drop_free_pages();
    if (!counts_commits) {
      lock().write("CREATE TABLE commits (count INTEGER NOT NULL)");
      lock().write("INSERT INTO commits VALUES (0)");
    }
    migrate(version);
    is_served_ = true;
    // The last process may have been killed between a commit and its wipe.
    wipe_history();
    return commit();
  }

  void wipe_history() override { must_wipe_ = true; }

  bool reclaim_space() override {
    // A file of an earlier release must be written anew once, before it can shrink.
    const bool can_shrink = read_integer("PRAGMA auto_vacuum") != 0;
    const int64_t free_pages = read_integer("PRAGMA freelist_count");
    if (!commit().ok() || free_pages == 0) return false;
    if (!can_shrink) drop_free_pages();
    const bool has_shrunk =
        sqlite3_exec(handle_, "PRAGMA incremental_vacuum(64)", nullptr, nullptr, nullptr) == SQLITE_OK;
    empty_log();
    files_.remember();
    return can_shrink && has_shrunk;
  }

  void release_memory() override {
    for (const auto& [sql, statement] : std::exchange(statements_, {})) sqlite3_finalize(statement);
    sqlite3_db_release_memory(handle_);
  }

  bool has_table(std::string_view name) override {
    return read_integer("SELECT count(*) FROM sqlite_master WHERE name = ?", {name}) > 0;
  }

 private:
  Error lost(std::string_view what) const {
    return {ErrorKind::kIo, text(path_, ": the ", schema_.owner, "'s state is lost or damaged: ", what, ". ",
                                 schema_.remedy)};
  }

  void connect(std::string_view parameters) {
    constexpr int kFlags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | SQLITE_OPEN_URI;
    if (sqlite3_open_v2(uri_of(path_, parameters).c_str(), &handle_, kFlags, nullptr) != SQLITE_OK)
      return note_failure();
    sqlite3_busy_timeout(handle_, kBusyMilliseconds);
    // Files that are refused stay as they were found.
    sqlite3_db_config(handle_, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  }

  // A reader usually makes the log and its index if they are missing, which it cannot in a read-only backup.
  // A database that lacks either is not being served, and so needs no locks.
  void connect_to_read() {
    if (files_.size_of("-wal") && files_.size_of("-shm")) return connect("mode=ro");
    if (files_.size_of("-wal").value_or(0) == 0) return connect("mode=ro&immutable=1");
    connect("mode=ro&vfs=unix-none");
    execute("PRAGMA locking_mode = EXCLUSIVE");  // which keeps the index in memory
  }

  int64_t stored_commits() { return read_integer("SELECT count FROM commits"); }

  int64_t checked_version(bool is_new) {
    const int64_t version = read_integer("PRAGMA user_version");
    if (read_integer("SELECT count(*) FROM sqlite_master") > 0 &&
        read_integer("PRAGMA application_id") != schema_.application_id)
      fail(invalid(path_, ": it is a database, but not a Redpoll ", schema_.owner, "'s"));
    if (version == 0 && !is_new) fail(lost("it has no tables, as when its -wal file is missing or cut"));
    if (const Status known = schema_.check(version, true).within(path_); !known.ok()) fail(known.error());
    return version;
  }

  // Release 0.1.0 left deleted rows in free pages. VACUUM needs room for a copy of the database, so its
  // failure is only logged.
  void drop_free_pages() {
    constexpr const char* kVacuum = "PRAGMA temp_store = FILE; PRAGMA auto_vacuum = INCREMENTAL; VACUUM";
    if (sqlite3_exec(handle_, kVacuum, nullptr, nullptr, nullptr) != SQLITE_OK)
      log_event(LogLevel::kError, "free_pages_not_wiped", {{"error", sqlite3_errmsg(handle_)}});
    execute("PRAGMA temp_store = MEMORY");
  }

  void migrate(int64_t version) {
    if (version < std::ssize(schema_.steps))
      lock().write("UPDATE commits SET count = count");  // begins a transaction
    for (int64_t step = version; step < std::ssize(schema_.steps) && !failure(); ++step) {
      execute(text(schema_.steps[static_cast<size_t>(step)], "PRAGMA user_version = ", step + 1,
                   "; PRAGMA application_id = ", schema_.application_id));
    }
  }

  void execute(const std::string& script) {
    if (!failure() && sqlite3_exec(handle_, script.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK)
      note_failure();
  }

  void run(const char* sql, std::span<const SqlValue> values, const Visit* visit) override {
    if (!std::exchange(in_transaction_, true)) step("BEGIN", {}, nullptr);
    step(sql, values, visit);
  }

  void step(const char* sql, std::span<const SqlValue> values, const Visit* visit) {
    if (failure()) return;
    sqlite3_stmt*& statement = statements_[sql];
    int outcome = statement != nullptr
                      ? SQLITE_OK
                      : sqlite3_prepare_v3(handle_, sql, -1, SQLITE_PREPARE_PERSISTENT, &statement, nullptr);
    const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> resetter(statement, sqlite3_reset);
    int index = 0;
    for (const SqlValue& value : values) {
      if (outcome == SQLITE_OK) outcome = bind(statement, ++index, value);
    }
    if (outcome == SQLITE_OK) outcome = sqlite3_step(statement);
    for (; outcome == SQLITE_ROW; outcome = sqlite3_step(statement)) {
      row_.resize(static_cast<size_t>(sqlite3_column_count(statement)));
      for (int column = 0; SqlValue & value : row_) value = value_in(statement, column++);
      if (visit != nullptr) (*visit)(SqlRow(row_));
    }
    if (outcome != SQLITE_DONE) note_failure();
  }

  void end_transaction() override {
    const bool is_whole = !is_served_ || files_.are_whole();
    if (!is_whole) note_loss();
    int64_t commits = 0;
    if (has_written()) {
      lock().write("UPDATE commits SET count = count + 1");
      commits = stored_commits();
    }
    if (std::exchange(in_transaction_, false)) step("COMMIT", {}, nullptr);
    // SQLite rolls back by itself after some failures, and not after others.
    if (sqlite3_get_autocommit(handle_) == 0) sqlite3_exec(handle_, "ROLLBACK", nullptr, nullptr, nullptr);
    if (!is_served_ || !is_whole || !(has_written() || must_wipe_)) return;
    if (!failure() && has_written()) files_.record(commits);
    if (!failure() && must_wipe_) must_wipe_ = !empty_log();
    if (!files_.remember()) note_loss();
  }

  // Truncates the write-ahead log, which holds earlier states of each page. It does not wait for readers.
  bool empty_log() {
    sqlite3_busy_timeout(handle_, 0);
    const int outcome =
        sqlite3_wal_checkpoint_v2(handle_, "main", SQLITE_CHECKPOINT_TRUNCATE, nullptr, nullptr);
    sqlite3_busy_timeout(handle_, kBusyMilliseconds);
    if (outcome == SQLITE_OK) files_.sync();
    return outcome == SQLITE_OK;
  }

  void note_loss() { fail(lost("its files were deleted, replaced or cut while in use"), Cause::kLost); }

  void note_failure() {
    const int code = sqlite3_errcode(handle_);
    if (code == SQLITE_NOMEM) return fail(out_of_memory(), Cause::kMemory);
    if (code == SQLITE_CORRUPT || code == SQLITE_NOTADB)
      return fail(lost(sqlite3_errmsg(handle_)), Cause::kCorrupt);
    const int cause = code == SQLITE_IOERR ? sqlite3_system_errno(handle_) : 0;
    fail({ErrorKind::kIo, text(path_, ": ", sqlite3_errmsg(handle_),
                               cause == 0 ? "" : text(" (", std::generic_category().message(cause), ")"))});
  }

  std::string path_;
  Schema schema_;
  DatabaseFiles files_;
  sqlite3* handle_ = nullptr;
  std::unordered_map<const char*, sqlite3_stmt*> statements_;
  std::vector<SqlValue> row_;
  bool in_transaction_ = false;
  bool is_served_ = false;  // it has started, and may be written
  bool must_wipe_ = false;
};

}  // namespace

Result<std::unique_ptr<Database>> Database::open(const std::string& path, const Schema& schema,
                                                 Access access) {
  // SQLite's count of the memory in use takes a lock at each allocation.
  // And it would give each connection twenty pages in one block, which it never frees.
  [[maybe_unused]] static const int kConfigured =
      sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0) | sqlite3_config(SQLITE_CONFIG_PAGECACHE, nullptr, 0, 0);
  auto database = std::make_unique<Sqlite>(path, schema);
  RP_TRY(database->start(access));
  return database;
}

}  // namespace redpoll
