// A database, one transaction at a time. Statements are written for SQLite, in the part that PostgreSQL
// shares.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

#include "base/bytes.h"
#include "base/result.h"
#include "server/store/schema.h"

namespace redpoll {

using SqlValue = std::variant<std::monostate, int64_t, double, std::string_view, ByteView>;
using SqlValues = std::initializer_list<SqlValue>;

/// Its texts and bytes live until the visit ends.
class SqlRow {
 public:
  explicit SqlRow(std::span<const SqlValue> values) : values_(values) {}

  std::span<const SqlValue> values() const { return values_; }
  /// These give 0, or nothing, for a value of another type.
  int64_t integer(size_t column) const { return as<int64_t>(column); }
  double real(size_t column) const { return as<double>(column); }
  std::string_view words(size_t column) const { return as<std::string_view>(column); }
  ByteView bytes(size_t column) const { return as<ByteView>(column); }

 private:
  template <class T>
  T as(size_t column) const {
    const T* held = column < values_.size() ? std::get_if<T>(&values_[column]) : nullptr;
    return held != nullptr ? *held : T();
  }

  std::span<const SqlValue> values_;
};

/// The real clock, since 1970.
std::chrono::milliseconds wall_time();

enum class Access : uint8_t {
  kServe,     // makes the tables if need be, and brings them up to date
  kSnapshot,  // changes nothing, and until `commit` sees them as they were at its first statement
};

/// The first statement begins a transaction. The first failure dooms it: later statements do nothing, and
/// `commit` gives the error. One thread at a time may use it.
///
/// Replicas share a database, and take turns to change it. Outside its turn, each statement of a replica sees
/// what is committed at that moment.
class Database {
 public:
  using Visit = std::function<void(const SqlRow&)>;

  /// An SQLite file. Refuses a newer schema.
  static Result<std::unique_ptr<Database>> open(const std::string& path,
                                                const Schema& schema = server_schema(),
                                                Access access = Access::kServe);

  Database() = default;
  Database(const Database&) = delete;
  Database& operator=(const Database&) = delete;
  virtual ~Database() = default;

  /// `sql` must stay as long as the database: its compiled form is kept under its address. A write takes the
  /// turn, and its failure may show only at the next read. A visit must not use the database.
  void write(const char* sql, std::span<const SqlValue> values);
  void read(const char* sql, std::span<const SqlValue> values, const Visit& visit);
  void write(const char* sql, SqlValues values = {}) { write(sql, std::span(values)); }
  void read(const char* sql, SqlValues values, const Visit& visit) { read(sql, std::span(values), visit); }

  /// Dooms the transaction, for what was read and makes no sense.
  void fail(Error error);
  const std::optional<Error>& failure() const { return failure_; }
  bool has_written() const { return written_; }

  /// On success all that was written is on the disk. On failure it may or may not be, so read it again.
  Status commit();

  virtual bool is_shared() const { return false; }
  /// Whether others may change it now.
  bool may_change() const { return is_shared() && !has_turn_; }
  /// Whether others wait for `commit`.
  bool holds_turn() const { return has_turn_; }
  /// From now until `commit`, nobody else changes it. Call it before reading what a change depends on.
  void take_turn();
  /// Called when a turn begins, to read what others have changed.
  void on_turn(std::function<void()> catch_up) { catch_up_ = std::move(catch_up); }
  /// Whether another has committed since this was last asked. It sends nothing.
  virtual bool has_news() { return false; }
  /// How much longer than usual a turn may take, before its holder counts as frozen.
  virtual void allow_for(std::chrono::milliseconds /*work*/) {}
  /// The clock that all who share it go by.
  virtual std::chrono::milliseconds now() { return wall_time(); }

 private:
  /// `visit` is null for a write.
  virtual void run(const char* sql, std::span<const SqlValue> values, const Visit* visit) = 0;
  virtual void wait_for_turn() {}
  /// Commits, or after a failure rolls back.
  virtual void end_transaction() = 0;

  std::function<void()> catch_up_;
  bool has_turn_ = false;
  bool written_ = false;
  std::optional<Error> failure_;
};

}  // namespace redpoll
