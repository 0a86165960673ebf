// The embedded database: a file that one process owns.
#include <sqlite3.h>

#include <system_error>
#include <unordered_map>

#include "base/overloaded.h"
#include "server/store/database.h"

namespace redpoll {
namespace {

// Each page of the log costs two system calls, so a sum wants large pages; a task's row wants small ones.
// Deleted sums and weights need no wiping, which would write each of them once more.
constexpr const char* kSettings =
    "PRAGMA page_size = 16384; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;"
    "PRAGMA journal_size_limit = 67108864; PRAGMA cache_size = -16384; PRAGMA secure_delete = OFF;"
    "PRAGMA temp_store = MEMORY";

int bind(sqlite3_stmt* statement, int place, const SqlValue& value) {
  // SQLite takes a null pointer for NULL, which an empty text is not.
  const auto start = [](std::string_view letters) { return letters.empty() ? "" : letters.data(); };
  return std::visit(
      Overloaded{
          [&](std::monostate) { return sqlite3_bind_null(statement, place); },
          [&](int64_t number) { return sqlite3_bind_int64(statement, place, number); },
          [&](double number) { return sqlite3_bind_double(statement, place, number); },
          [&](std::string_view words) {
            return sqlite3_bind_text64(statement, place, start(words), words.size(), nullptr, SQLITE_UTF8);
          },
          [&](ByteView bytes) {
            return sqlite3_bind_blob64(statement, place, start(as_text(bytes)), bytes.size(), nullptr);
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
  explicit Sqlite(std::string path) : path_(std::move(path)) {}

  ~Sqlite() override {
    for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
    sqlite3_close(handle_);
  }

  Status start(const Schema& schema, Access access) {
    const bool serves = access == Access::kServe;
    const int flags = SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX | (serves ? SQLITE_OPEN_CREATE : 0);
    const int opened = sqlite3_open_v2(path_.c_str(), &handle_, flags, nullptr);
    // Only an operator's own tool can hold the lock, and not for long.
    if (opened == SQLITE_OK) sqlite3_busy_timeout(handle_, 2000);
    if (opened != SQLITE_OK) note_failure();
    // Before the settings, which would change a file that is not ours.
    const int64_t version = checked_version(schema, access);
    RP_TRY(commit());
    execute(serves ? kSettings : "PRAGMA query_only = ON");
    if (failure()) return *failure();
    // The log's index must outlive the server, since it could not be made again on a full disk.
    int persists = 1;
    sqlite3_file_control(handle_, "main", SQLITE_FCNTL_PERSIST_WAL, &persists);
    migrate(schema, version);
    return commit();
  }

 private:
  int64_t checked_version(const Schema& schema, Access access) {
    const auto number = [&](const char* sql) {
      int64_t found = 0;
      read(sql, {}, [&](const SqlRow& row) { found = row.integer(0); });
      return found;
    };
    const int64_t version = number("PRAGMA user_version");
    if (number("SELECT count(*) FROM sqlite_master") > 0 &&
        number("PRAGMA application_id") != schema.application_id)
      fail(invalid(path_, ": it is a database, but not a Redpoll ", schema.owner, "'s"));
    if (const Status known = schema.check(version, access == Access::kServe).within(path_); !known.ok())
      fail(known.error());
    return version;
  }

  void migrate(const Schema& schema, int64_t version) {
    for (int64_t step = version; step < std::ssize(schema.steps) && !failure(); ++step) {
      execute(text(schema.steps[static_cast<size_t>(step)], "PRAGMA user_version = ", step + 1,
                   "; PRAGMA application_id = ", schema.application_id));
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
    int place = 0;
    for (const SqlValue& value : values) {
      if (outcome == SQLITE_OK) outcome = bind(statement, ++place, value);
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
    if (std::exchange(in_transaction_, false)) step("COMMIT", {}, nullptr);
    // SQLite rolls back by itself after some failures, and not after others.
    if (sqlite3_get_autocommit(handle_) == 0) sqlite3_exec(handle_, "ROLLBACK", nullptr, nullptr, nullptr);
  }

  void note_failure() {
    const int cause = sqlite3_errcode(handle_) == SQLITE_IOERR ? sqlite3_system_errno(handle_) : 0;
    fail({ErrorKind::kIo, text(path_, ": ", sqlite3_errmsg(handle_),
                               cause == 0 ? "" : text(" (", std::generic_category().message(cause), ")"))});
  }

  std::string path_;
  sqlite3* handle_ = nullptr;
  std::unordered_map<const char*, sqlite3_stmt*> statements_;
  std::vector<SqlValue> row_;
  bool in_transaction_ = false;
};

}  // namespace

Result<std::unique_ptr<Database>> Database::open(const std::string& path, const Schema& schema,
                                                 Access access) {
  // Its count of the memory in use takes a lock at each allocation.
  [[maybe_unused]] static const int kConfigured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  auto database = std::make_unique<Sqlite>(path);
  RP_TRY(database->start(schema, access));
  return database;
}

}  // namespace redpoll
