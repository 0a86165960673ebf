// An SQLite file, one transaction at a time.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <variant>

#include "base/bytes.h"
#include "base/result.h"
#include "server/store/schema.h"

struct sqlite3;
struct sqlite3_stmt;

namespace redpoll {

using SqlValue = std::variant<std::monostate, int64_t, double, std::string_view, ByteView>;
using SqlValues = std::initializer_list<SqlValue>;

/// Its texts and bytes live until the visit ends.
class SqlRow {
 public:
  explicit SqlRow(sqlite3_stmt* statement) : statement_(statement) {}

  bool is_null(int column) const;
  int64_t integer(int column) const;
  double real(int column) const;
  std::string_view words(int column) const;
  ByteView bytes(int column) const;

 private:
  sqlite3_stmt* statement_;
};

/// The first statement begins a transaction. The first failure dooms it: later statements do nothing, and
/// `commit` gives the error. One thread at a time may use it.
class Database {
 public:
  /// Makes the file if need be, and brings its schema up to date. Refuses a newer schema.
  static Result<std::unique_ptr<Database>> open(const std::string& path,
                                                const Schema& schema = server_schema());

  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  ~Database();

  /// `sql` must be a literal: its compiled form is kept under its address.
  void write(const char* sql, SqlValues values = {});
  void read(const char* sql, SqlValues values, const std::function<void(const SqlRow&)>& visit);

  /// Dooms the transaction, for what was read and makes no sense.
  void fail(Error error);
  const std::optional<Error>& failure() const { return failure_; }
  bool has_written() const { return written_; }

  /// On success all that was written is on the disk. On failure it may or may not be, so read it again.
  Status commit();

 private:
  Database(sqlite3* handle, std::string path) : handle_(handle), path_(std::move(path)) {}

  Status migrate(const Schema& schema);
  void run(const char* sql, SqlValues values, const std::function<void(const SqlRow&)>& visit);
  void note_failure();

  sqlite3* handle_;
  std::string path_;
  std::unordered_map<const char*, sqlite3_stmt*> statements_;
  bool in_transaction_ = false;
  bool written_ = false;
  std::optional<Error> failure_;
};

}  // namespace redpoll
