// One connection to PostgreSQL. Statements go out without waiting for each other, and no wait is endless.
#pragma once

#include <unordered_map>

#include "services/sql/postgres/postgres.h"

struct pg_conn;

namespace redpoll::postgres {

/// After an error it is of no more use, and closing it rolls its transaction back.
class Connection {
 public:
  static Result<std::unique_ptr<Connection>> open(const Address& address);

  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection();

  /// As for `Database`. Its error may show only at `finish`.
  Status send(const char* sql, std::span<const SqlValue> values = {});
  /// Waits for all that was sent. `visit` gets the rows of the last statement, and may be null.
  Status finish(const Database::Visit* visit = nullptr);
  /// Whether the error of `finish` was only that a lock did not come in time; then the connection is sound.
  bool lock_timed_out() const { return lock_timed_out_; }
  /// Several statements in PostgreSQL's own dialect, when nothing else is under way.
  Status run_script(const std::string& script);

  /// Whether no pooler lies between, so that settings, prepared statements and `LISTEN` last.
  bool is_direct() const { return is_direct_; }
  /// The payloads that have come on the channels that it listens to. It costs no round trip.
  Result<std::vector<std::string>> take_notifications();
  /// False if the other end has closed it. It costs no round trip.
  bool is_open();
  /// How long the server may be silent before it counts as gone.
  void set_timeout(std::chrono::milliseconds timeout) { timeout_ = timeout; }

 private:
  explicit Connection(pg_conn* handle) : handle_(handle) {}

  Status start_session();
  Status wait_for_result();
  Error last_error() const;

  pg_conn* handle_;
  std::unordered_map<const char*, std::string> names_;  // of the prepared statements
  size_t awaited_ = 0;                                  // results, and
  size_t unsent_bytes_ = 0;                             // what may still lie in libpq's buffer
  bool lock_timed_out_ = false;
  bool is_direct_ = false;
  std::chrono::milliseconds timeout_ = std::chrono::seconds(10);
};

}  // namespace redpoll::postgres
