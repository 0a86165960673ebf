// An SQL database, used one transaction at a time: an SQLite file, or PostgreSQL, which several processes
// may share. Statements are written for SQLite, in the part of its dialect that PostgreSQL has too.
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

/// A row of a query's result. Its texts and bytes are valid only during the visit that is given it.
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

/// The lasting address of a statement that was put together, as `Database::read` needs one. For a few only.
const char* interned(std::string sql);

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
  const char* large_tables = "";     // those that `reclaim_space` shrinks there, with commas between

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
  kDamage,   // some rows are damaged; the caller knows which, and the rest can still be used
  kMemory,
};

/// The error for `Cause::kMemory`. Its message is short enough to need no allocation.
inline Error out_of_memory() { return {ErrorKind::kIo, "out of memory"}; }

class Database;

/// The right to write: proof that the open transaction holds the database's write lock, and has caught up
/// with what other processes have committed. Whatever writes takes one as a parameter, so the compiler finds
/// a write without the lock. Get it before reading what the write depends on.
///
/// It does not own the transaction, which many requests may share: that ends at `Database::commit`. It cannot
/// be copied or moved, and a write through it after that commit aborts, on SQLite too.
class Transaction {
 public:
  Transaction(const Transaction&) = delete;
  Transaction& operator=(const Transaction&) = delete;

  /// `sql` is as for `Database::read`. A failure may show only at the next read or at the commit.
  void write(const char* sql, std::span<const SqlValue> values) const;
  void write(const char* sql, SqlValues values = {}) const { write(sql, std::span(values)); }

 private:
  friend class Database;
  Transaction(Database& database, uint64_t number) : database_(database), number_(number) {}

  Database& database_;
  uint64_t number_;
};

/// The first statement begins a transaction. The first failure dooms it: later statements do nothing, and
/// `commit` gives the error. One thread at a time may use it.
///
/// Reading needs no lock. Without it, each statement on a shared database sees what is committed just then.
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

  /// `sql` must outlive the database, which keeps its compiled form under its address. `visit` is given each
  /// row, and must not use the database.
  void read(const char* sql, std::span<const SqlValue> values, const Visit& visit);
  void read(const char* sql, SqlValues values, const Visit& visit) { read(sql, std::span(values), visit); }
  /// The first column of the last row; 0 if there is none.
  int64_t read_integer(const char* sql, SqlValues values = {});

  /// Takes the write lock, so that no other process changes the database until `commit`. It costs nothing if
  /// the lock is held already or the database is not shared. A failure to get it dooms the transaction.
  Transaction lock();
  /// `catch_up` is called whenever the lock of a shared database has just been taken.
  void on_lock(std::function<void()> catch_up) { catch_up_ = std::move(catch_up); }
  /// Whether other processes are waiting for `commit`, or would have to.
  bool blocks_others() const { return blocks_others_; }
  bool others_may_write() const { return is_shared() && !blocks_others_; }
  bool has_written() const { return written_; }

  /// On success all that was written is on the disk. On failure it may or may not be, so read it again.
  Status commit();
  /// Makes `commit` also remove every deleted or replaced row from the database's files. While a reader still
  /// needs those, it falls to a later `commit`. PostgreSQL's files are beyond a client's reach.
  virtual void wipe_history() {}
  /// Gives some room of deleted rows back to the file system, and says whether another call may give more.
  /// Call it between transactions.
  virtual bool reclaim_space() = 0;
  /// Takes the lock of another number too, if that is free. Call it under `lock`.
  virtual bool try_to_lock_also(int64_t /*number*/) { return true; }
  /// Lets go of cached pages and statements.
  virtual void release_memory() {}
  /// A snapshot of an earlier release's database lacks the later tables.
  virtual bool has_table(std::string_view name) = 0;

  /// Dooms the transaction, as when what was read makes no sense.
  void fail(Error error, Cause cause = Cause::kStorage);
  const std::optional<Error>& failure() const { return failure_; }
  /// The cause of the latest failure, also after `commit` has reported it.
  Cause cause() const { return cause_; }
  /// Whether the transaction has failed on corrupt pages. If so, its cause becomes `kDamage`.
  bool claim_corruption();
  /// A number of the caller's for the work under way. A failure freezes it, so it tells whose work failed.
  void set_work_tag(int64_t tag) { work_tag_ = failure_ ? work_tag_ : tag; }
  int64_t work_tag() const { return work_tag_; }

  virtual bool is_shared() const { return false; }
  /// Whether another process may have committed under this lock since this was last asked. It costs no round
  /// trip.
  virtual bool has_news() { return false; }
  /// Gives a holder of the lock this much longer than usual, before others take it for frozen.
  virtual void extend_timeouts(std::chrono::milliseconds /*extra*/) {}
  /// The time by the clock that all who share the database go by.
  virtual std::chrono::milliseconds now() { return wall_time(); }

 private:
  friend class Transaction;

  /// `visit` is null for a write.
  virtual void run(const char* sql, std::span<const SqlValue> values, const Visit* visit) = 0;
  virtual void wait_for_lock() {}
  /// Commits, or after a failure rolls back.
  virtual void end_transaction() = 0;

  std::function<void()> catch_up_;
  uint64_t transaction_number_ = 0;
  bool blocks_others_ = false;
  bool written_ = false;
  std::optional<Error> failure_;
  Cause cause_ = Cause::kStorage;
  int64_t work_tag_ = 0;
};

}  // namespace redpoll
