#include "services/sql/postgres/postgres.h"

#include "services/common/log.h"
#include "services/sql/postgres/dialect.h"
#include "services/sql/postgres/pool.h"

namespace redpoll::postgres {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using namespace std::chrono_literals;

constexpr auto kFrozenAfter = 3s;  // that the holder of the lock has sent nothing
constexpr auto kGoneAfter = 10s;   // that the database has sent nothing

// For the transaction alone, since a pooler may give the next one another session. A commit must be on the
// disk whatever the database's default. Pages that a large transaction leaves to pile up in the system's
// cache would later stall every other commit.
constexpr const char* kSettings =
    "SELECT set_config('lock_timeout', '1s', true), set_config('backend_flush_after', '512kB', true),"
    " CASE WHEN current_setting('synchronous_commit') = 'off'"
    " THEN set_config('synchronous_commit', 'on', true) END";

// The first number is "RPOL", or one more. Servers in other schemas of the database have locks of their own.
constexpr const char* kLockWhole = "SELECT pg_advisory_xact_lock(1380994892, hashtext(current_schema()))";
constexpr const char* kLockNumber =
    "SELECT pg_advisory_xact_lock_shared(1380994892, hashtext(current_schema())),"
    " pg_advisory_xact_lock(1380994893, hashtext(current_schema() || ' ' || ?))";

// PostgreSQL's own timeouts miss a client that stops in the middle of a message, or stops reading. The
// holders in the way are those of this number and of the whole; and for the whole, those of any number.
constexpr const char* kEndFrozenHolder =
    "SELECT pid, pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
    " WHERE locktype = 'advisory' AND granted AND datname = current_database()"
    " AND (classid = 1380994893 AND objid = hashtext(current_schema() || ' ' || ?)::oid"
    " OR classid = 1380994892 AND objid = hashtext(current_schema())::oid AND (mode = 'ExclusiveLock' OR ? < "
    "0))"
    " AND wait_event_type = 'Client' AND state_change < clock_timestamp() - ? * interval '1 millisecond'";

constexpr int64_t kWhole = -1;  // in place of a lock's number

// It keeps a connection only while it is in a transaction. A read without the lock is one by itself.
class Postgres final : public Database {
 public:
  Postgres(std::shared_ptr<Pool> pool, const Schema& schema, int64_t number)
      : pool_(std::move(pool)), schema_(schema), number_(number) {}

  Status start(Access access) {
    if (access == Access::kSnapshot) {
      is_in_transaction_ = true;
      execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    }
    int64_t version = checked_version(access);
    if (access == Access::kSnapshot) return failure() ? commit() : Status();
    // The lock of the whole would make every job of the other replicas wait.
    if (version == std::ssize(schema_.steps)) return commit();
    is_migrating_ = true;
    lock();
    version = checked_version(access);
    if (version == 0) execute("CREATE TABLE redpoll_schema AS SELECT 0::bigint AS version");
    for (; version < std::ssize(schema_.steps) && !failure(); ++version) {
      execute(text(script_for(schema_.steps[static_cast<size_t>(version)]),
                   version == 0 ? schema_.postgres_tuning : "",
                   "UPDATE redpoll_schema SET version = ", version + 1));
    }
    is_migrating_ = false;
    return commit();
  }

  bool is_shared() const override { return true; }

  bool has_news() override { return pool_->has_news(number_); }

  void extend_timeouts(milliseconds extra) override {
    extra_time_ = extra;
    if (connection_) connection_->set_timeout(kGoneAfter + extra_time_);
  }

  milliseconds now() override {
    if (const Clock::time_point asked = Clock::now(); pool_->needs_clock()) {
      read("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint", {},
           [&](const SqlRow& row) { pool_->set_clock(milliseconds(row.integer(0)), asked); });
    }
    return pool_->now();
  }

  // A table that another process is vacuuming is left to that.
  bool reclaim_space() override {
    execute(text("VACUUM (TRUNCATE true, SKIP_LOCKED) ", schema_.large_tables));
    static_cast<void>(commit());
    return false;
  }

  bool try_to_lock_also(int64_t number) override {
    return read_integer(
               "SELECT pg_try_advisory_xact_lock(1380994893, hashtext(current_schema() || ' ' || "
               "?))::integer",
               {number}) != 0;
  }

  bool has_table(std::string_view name) override {
    return read_integer(
               "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = ?",
               {name}) > 0;
  }

 private:
  // Dooms the transaction on an error, and says whether there was none.
  bool check(const Status& status) {
    if (status.ok()) return true;
    // libpq has no code for it: it says "out of memory" or "cannot allocate memory".
    const bool is_memory = status.error().message.find("memory") != std::string::npos;
    fail(status.error().within(pool_->name()), is_memory ? Cause::kMemory : Cause::kStorage);
    pool_->close_idle();
    return false;
  }

  void execute(const std::string& script) {
    if (is_connected()) check(connection_->run_script(script));
  }

  int64_t checked_version(Access access) {
    const int64_t version =
        has_table("redpoll_schema") ? read_integer("SELECT version FROM redpoll_schema") : 0;
    if (!failure()) check(schema_.check(version, access == Access::kServe));
    return version;
  }

  bool is_connected() {
    if (failure() || connection_) return !failure();
    Result<Pool::Lease> taken = pool_->take(kGoneAfter);
    if (!taken.ok()) return check(taken.error());
    connection_ = std::move(*taken);
    extend_timeouts(extra_time_);
    return true;
  }

  void run(const char* sql, std::span<const SqlValue> values, const Visit* visit) override {
    if (!is_connected() || !check(connection_->send(sql, values)) || visit == nullptr) return;
    if (check(connection_->finish(visit)) && !is_in_transaction_) pool_->give_back(std::move(connection_));
  }

  Status try_for_lock() {
    const std::array<SqlValue, 1> number{number_};
    run("BEGIN ISOLATION LEVEL READ COMMITTED", {}, nullptr);
    run(kSettings, {}, nullptr);
    number_ == kWhole ? run(kLockWhole, {}, nullptr) : run(kLockNumber, number, nullptr);
    return failure() ? Status() : connection_->finish();
  }

  void wait_for_lock() override {
    const Clock::time_point give_up = Clock::now() + kGoneAfter + extra_time_;
    is_in_transaction_ = true;
    while (is_connected()) {
      const Status taken = try_for_lock();
      if (taken.ok()) return check_version();
      if (!connection_->lock_timed_out()) return void(check(taken));
      if (Clock::now() > give_up) return void(check(Error{ErrorKind::kIo, "another replica keeps the lock"}));
      run("ROLLBACK", {}, nullptr);
      read(kEndFrozenHolder, {number_, number_, milliseconds(kFrozenAfter + extra_time_).count()},
           [](const SqlRow& row) {
             log_event(LogLevel::kWarning, "frozen_replica_cut_off", {{"backend", row.integer(0)}});
           });
    }
  }

  // A newer replica may have migrated the tables under this one.
  void check_version() {
    if (is_migrating_) return;
    read("SELECT version FROM redpoll_schema", {},
         [&](const SqlRow& row) { check(schema_.check(row.integer(0), false)); });
  }

  void end_transaction() override {
    const bool was_in_transaction = std::exchange(is_in_transaction_, false);
    if (was_in_transaction && has_written()) {
      // Transactions that notify commit one at a time, so this one notifies only afterwards.
      run("COMMIT", {}, nullptr);
      read("SELECT pg_notify('redpoll', ?)", {pool_->notice_for(number_)}, [](const SqlRow&) {});
    } else if (was_in_transaction) {
      read("COMMIT", {}, [](const SqlRow&) {});
    }
    if (connection_ && !failure()) pool_->give_back(std::move(connection_));
    connection_.reset();
  }

  std::shared_ptr<Pool> pool_;
  Schema schema_;
  int64_t number_;
  Pool::Lease connection_{nullptr, {pool_.get()}};
  bool is_in_transaction_ = false;
  bool is_migrating_ = false;
  milliseconds extra_time_{};
};

}  // namespace

Result<std::unique_ptr<Database>> open(const Address& address, const Schema& schema, Access access) {
  auto database = std::make_unique<Postgres>(std::make_shared<Pool>(address), schema, kWhole);
  RP_TRY(database->start(access));
  return database;
}

Result<Handles> open_handles(const Address& address, const Schema& schema) {
  const auto pool = std::make_shared<Pool>(address);
  RP_TRY(Postgres(pool, schema, kWhole).start(Access::kServe));
  return Handles([pool, schema](int64_t number) { return std::make_unique<Postgres>(pool, schema, number); });
}

}  // namespace redpoll::postgres
