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
  std::string_view text(size_t column) const { return as<std::string_view>(column); }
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

/// A database's tables, as the migrations that make them.
struct Schema {
  /// The statements that take it from each version to the next, starting with an empty file. A released step
  /// never changes; a change is a new step.
  std::span<const char* const> steps;
  int64_t application_id = 0;        // marks an SQLite file as this owner's
  const char* owner = "";            // for messages, such as "server"
  const char* remedy = "";           // what to do about a database that is lost or damaged
  const char* postgres_tuning = "";  // statements that follow the first step on PostgreSQL

  /// Whether tables that have had so many steps can be read. With `may_be_empty`, no tables will do too.
  Status check(int64_t version, bool may_be_empty) const;
};

enum class Access : uint8_t {
  kServe,     // makes the tables if need be, and brings them up to date
  kResume,    // the same for one that is known to have existed, so it is refused if it is missing or empty
  kSnapshot,  // changes nothing, and until `commit` sees them as they were at its first statement
};

/// Why a transaction has failed.
enum class Cause : uint8_t {
  kStorage,  // it may pass, as a full disk does
  kLost,     // the database's files were deleted, replaced or cut while it was open
  kCorrupt,  // the database cannot make sense of its own pages
  kDamage,   // one job's rows are damaged, and that job knows it
  kMemory,
};

/// Its message is short enough to need no allocation.
inline Error out_of_memory() { return {ErrorKind::kIo, "out of memory"}; }

/// In place of a job's key, for the server's own rows and work.
constexpr int64_t kNoJob = 0;

/// The first statement begins a transaction. The first failure dooms it: later statements do nothing, and
/// `commit` gives the error. One thread at a time may use it.
///
/// Replicas share a database, and take turns to change it. Outside its turn, each statement of a replica sees
/// what is committed at that moment.
class Database {
 public:
  using Visit = std::function<void(const SqlRow&)>;

  /// An SQLite file, for its owner alone. Refuses a newer schema, and a file that has lost commits.
  static Result<std::unique_ptr<Database>> open(const std::string& path, const Schema& schema,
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
  void fail(Error error, Cause cause = Cause::kStorage);
  const std::optional<Error>& failure() const { return failure_; }
  /// Of the latest failure, also after `commit` has given it.
  Cause cause() const { return cause_; }
  /// Whether the transaction has failed on corrupt pages, which from then on count as one job's damage.
  bool claim_corruption();
  /// Names the job that is charged if memory runs out. It holds until another is named, or the work fails.
  void work_for(int64_t job) { job_in_hand_ = failure_ ? job_in_hand_ : job; }
  int64_t job_in_hand() const { return job_in_hand_; }
  bool has_written() const { return written_; }

  /// On success all that was written is on the disk. On failure it may or may not be, so read it again.
  Status commit();
  /// Makes `commit` also remove every deleted or replaced row from the database's files. While a reader still
  /// needs those, it falls to a later `commit`. PostgreSQL's files are beyond a client's reach.
  virtual void wipe_history() {}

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
  Cause cause_ = Cause::kStorage;
  int64_t job_in_hand_ = kNoJob;
};

}  // namespace redpoll
