#include "services/sql/postgres/postgres.h"

#include "services/common/log.h"
#include "services/sql/postgres/connection.h"
#include "services/sql/postgres/dialect.h"

namespace redpoll::postgres {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;
using namespace std::chrono_literals;

constexpr auto kReconnectEvery = 200ms;
constexpr auto kFrozenAfter = 3s;  // that the holder of the lock has sent nothing
constexpr auto kGoneAfter = 10s;   // that the database has sent nothing
constexpr auto kClockHoldsFor = 1s;
constexpr auto kSlowClockReading = 100ms;

// Plans are made once, when the tables may still be empty, so they must use the indexes whatever the
// statistics say. A commit must be on the disk whatever the database's default.
constexpr const char* kSettings = R"sql(
SET plan_cache_mode = force_generic_plan; SET enable_seqscan = off; SET jit = off; SET lock_timeout = '1s';
SET default_transaction_isolation = 'read committed';
SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
)sql";

// The first number is "RPOL". Servers in other schemas of the database have locks of their own.
constexpr const char* kTakeLock = "SELECT pg_advisory_xact_lock(1380994892, hashtext(current_schema()))";

// PostgreSQL's own timeouts miss a client that stops in the middle of a message, or stops reading.
constexpr const char* kEndFrozenHolder =
    "SELECT pid, pg_terminate_backend(pid) FROM pg_locks JOIN pg_stat_activity USING (pid)"
    " WHERE locktype = 'advisory' AND granted AND datname = current_database() AND classid = 1380994892"
    " AND objid = hashtext(current_schema())::oid AND wait_event_type = 'Client'"
    " AND state_change < clock_timestamp() - ? * interval '1 millisecond'";

class Postgres final : public Database {
 public:
  Postgres(Address address, const Schema& schema, Access access)
      : address_(std::move(address)), schema_(schema), access_(access) {}

  Status start() {
    if (serves()) lock();
    int64_t version = stored_version();
    if (!failure()) check(schema_.check(version, access_ == Access::kServe));
    if (version == 0) execute("CREATE TABLE redpoll_schema AS SELECT 0::bigint AS version");
    for (; serves() && version < std::ssize(schema_.steps) && !failure(); ++version) {
      execute(text(script_for(schema_.steps[static_cast<size_t>(version)]),
                   version == 0 ? schema_.postgres_tuning : "",
                   "UPDATE redpoll_schema SET version = ", version + 1));
    }
    is_started_ = true;
    return serves() || failure() ? commit() : Status();
  }

  bool is_shared() const override { return true; }

  bool has_news() override {
    if (!others_may_write() || !is_connected()) return false;
    const Result<bool> notified = connection_->was_notified();
    return notified.ok() ? *notified : check(notified.error());
  }

  void extend_timeouts(milliseconds extra) override {
    extra_time_ = extra;
    if (connection_) connection_->set_timeout(kGoneAfter + extra_time_);
  }

  milliseconds now() override {
    const Clock::time_point asked = Clock::now();
    if (asked >= clock_read_at_ + kClockHoldsFor) {
      read("SELECT (extract(epoch FROM clock_timestamp()) * 1000)::bigint", {}, [&](const SqlRow& row) {
        if (Clock::now() > asked + kSlowClockReading && clock_read_at_ != Clock::time_point()) return;
        clock_read_at_ = Clock::now();
        clock_reading_ = milliseconds(row.integer(0));
      });
    }
    return clock_reading_ + std::chrono::floor<milliseconds>(Clock::now() - clock_read_at_);
  }

 private:
  bool serves() const { return access_ != Access::kSnapshot; }

  // Dooms the transaction on an error, and says whether there was none.
  bool check(const Status& status) {
    if (status.ok()) return true;
    // libpq has no code for it: it says "out of memory" or "cannot allocate memory".
    const bool is_memory = status.error().message.find("memory") != std::string::npos;
    fail(status.error().within(address_.name), is_memory ? Cause::kMemory : Cause::kStorage);
    return false;
  }

  void execute(const std::string& script) {
    if (!failure()) check(connection_->run_script(script));
  }

  int64_t stored_version() {
    const int64_t tables = read_integer(
        "SELECT count(*) FROM pg_tables WHERE schemaname = current_schema() AND tablename = "
        "'redpoll_schema'");
    return tables > 0 ? read_integer("SELECT version FROM redpoll_schema") : 0;
  }

  bool is_connected() {
    if (failure() || connection_) return !failure();
    if (refusal_ && Clock::now() < refused_at_ + kReconnectEvery) return check(*refusal_);
    Result<std::unique_ptr<Connection>> opened = Connection::open(address_);
    refused_at_ = Clock::now();
    refusal_ = opened.ok() ? std::nullopt : std::optional(opened.error());
    if (refusal_) return check(*refusal_);
    connection_ = std::move(*opened);
    extend_timeouts(extra_time_);
    execute(kSettings);
    execute(serves() ? "LISTEN redpoll" : "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY");
    return !failure();
  }

  void run(const char* sql, std::span<const SqlValue> values, const Visit* visit) override {
    if (is_connected() && check(connection_->send(sql, values)) && visit != nullptr)
      check(connection_->finish(visit));
  }

  void wait_for_lock() override {
    const Clock::time_point give_up = Clock::now() + kGoneAfter + extra_time_;
    while (is_connected()) {
      run("BEGIN", {}, nullptr);
      run(kTakeLock, {}, nullptr);
      const Status taken = failure() ? Status() : connection_->finish();
      if (taken.ok()) return check_version();
      if (!connection_->lock_timed_out()) return void(check(taken));
      if (Clock::now() > give_up) return void(check(Error{ErrorKind::kIo, "another replica keeps the lock"}));
      run("ROLLBACK", {}, nullptr);
      read(kEndFrozenHolder, {milliseconds(kFrozenAfter + extra_time_).count()}, [](const SqlRow& row) {
        log_event(LogLevel::kWarning, "frozen_replica_cut_off", {{"backend", row.integer(0)}});
      });
    }
  }

  // A newer replica may have migrated the tables under this one.
  void check_version() {
    if (!is_started_) return;
    read("SELECT version FROM redpoll_schema", {},
         [&](const SqlRow& row) { check(schema_.check(row.integer(0), false)); });
  }

  void end_transaction() override {
    if (blocks_others() && !failure()) {
      if (has_written()) run("NOTIFY redpoll", {}, nullptr);
      read("COMMIT", {}, [](const SqlRow&) {});
    }
    if (failure() || !serves()) connection_.reset();
  }

  Address address_;
  Schema schema_;
  Access access_;
  bool is_started_ = false;
  std::unique_ptr<Connection> connection_;
  std::optional<Error> refusal_;  // of the latest try to connect
  Clock::time_point refused_at_;
  milliseconds extra_time_{};
  milliseconds clock_reading_{};
  Clock::time_point clock_read_at_;
};

}  // namespace

Result<std::unique_ptr<Database>> open(const Address& address, const Schema& schema, Access access) {
  auto database = std::make_unique<Postgres>(address, schema, access);
  RP_TRY(database->start());
  return database;
}

}  // namespace redpoll::postgres
