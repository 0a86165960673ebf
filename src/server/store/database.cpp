#include "server/store/database.h"

#include <sqlite3.h>

#include <system_error>

#include "base/overloaded.h"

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

}  // namespace

bool SqlRow::is_null(int column) const { return sqlite3_column_type(statement_, column) == SQLITE_NULL; }
int64_t SqlRow::integer(int column) const { return sqlite3_column_int64(statement_, column); }
double SqlRow::real(int column) const { return sqlite3_column_double(statement_, column); }
std::string_view SqlRow::words(int column) const { return as_text(bytes(column)); }

ByteView SqlRow::bytes(int column) const {
  const auto* start = static_cast<const std::byte*>(sqlite3_column_blob(statement_, column));
  return {start, static_cast<size_t>(sqlite3_column_bytes(statement_, column))};
}

Result<std::unique_ptr<Database>> Database::open(const std::string& path, const Schema& schema) {
  // Its count of the memory in use takes a lock at each allocation.
  [[maybe_unused]] static const int kConfigured = sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
  sqlite3* handle = nullptr;
  const int opened = sqlite3_open_v2(
      path.c_str(), &handle, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  std::unique_ptr<Database> database(new Database(handle, path));
  // Only an operator's own tool can hold the lock, and not for long.
  if (opened == SQLITE_OK) sqlite3_busy_timeout(handle, 2000);
  if (opened != SQLITE_OK || sqlite3_exec(handle, kSettings, nullptr, nullptr, nullptr) != SQLITE_OK) {
    database->note_failure();
    return *database->failure_;
  }
  // The log's index must outlive the server, since it could not be made again on a full disk.
  int persists = 1;
  sqlite3_file_control(handle, "main", SQLITE_FCNTL_PERSIST_WAL, &persists);
  RP_TRY(database->migrate(schema));
  return database;
}

Database::~Database() {
  for (const auto& [sql, statement] : statements_) sqlite3_finalize(statement);
  sqlite3_close(handle_);
}

Status Database::migrate(const Schema& schema) {
  const auto number = [&](const char* sql) {
    int64_t found = 0;
    read(sql, {}, [&](const SqlRow& row) { found = row.integer(0); });
    return found;
  };
  const int64_t version = number("PRAGMA user_version");
  const std::span<const char* const> steps = schema.steps;
  if (number("SELECT count(*) FROM sqlite_master") > 0 &&
      number("PRAGMA application_id") != schema.application_id)
    fail(invalid(path_, ": it is a database, but not a Redpoll ", schema.owner, "'s"));
  if (version < 0 || version > std::ssize(steps)) {
    fail(unsupported(path_, ": a newer Redpoll wrote it: its schema has version ", version,
                     ", and this release knows up to ", steps.size()));
  }
  for (int64_t step = version; step < std::ssize(steps) && !failure_; ++step) {
    const std::string sql = text(steps[static_cast<size_t>(step)], "PRAGMA user_version = ", step + 1,
                                 "; PRAGMA application_id = ", schema.application_id);
    if (sqlite3_exec(handle_, sql.c_str(), nullptr, nullptr, nullptr) != SQLITE_OK) note_failure();
  }
  return commit();
}

void Database::write(const char* sql, SqlValues values) {
  written_ = true;
  read(sql, values, {});
}

void Database::read(const char* sql, SqlValues values, const std::function<void(const SqlRow&)>& visit) {
  if (!std::exchange(in_transaction_, true)) run("BEGIN", {}, {});
  run(sql, values, visit);
}

void Database::run(const char* sql, SqlValues values, const std::function<void(const SqlRow&)>& visit) {
  if (failure_) return;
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
  for (; outcome == SQLITE_ROW; outcome = sqlite3_step(statement)) visit(SqlRow(statement));
  if (outcome != SQLITE_DONE) note_failure();
}

void Database::note_failure() {
  const int cause = sqlite3_errcode(handle_) == SQLITE_IOERR ? sqlite3_system_errno(handle_) : 0;
  fail({ErrorKind::kIo, text(path_, ": ", sqlite3_errmsg(handle_),
                             cause == 0 ? "" : text(" (", std::generic_category().message(cause), ")"))});
}

void Database::fail(Error error) {
  if (!failure_) failure_ = std::move(error);
}

Status Database::commit() {
  if (in_transaction_) run("COMMIT", {}, {});
  // SQLite rolls back by itself after some failures, and not after others.
  if (sqlite3_get_autocommit(handle_) == 0) sqlite3_exec(handle_, "ROLLBACK", nullptr, nullptr, nullptr);
  in_transaction_ = written_ = false;
  if (failure_) return *std::exchange(failure_, std::nullopt);
  return {};
}

}  // namespace redpoll
