// A process's connections to one PostgreSQL database, lent out a transaction at a time.
#pragma once

#include <condition_variable>
#include <mutex>
#include <set>
#include <vector>

#include "services/sql/postgres/connection.h"

namespace redpoll::postgres {

/// Any threads may call it.
class Pool {
 public:
  static constexpr size_t kMaxConnections = 16;

  /// Destroying it closes the connection, which rolls its transaction back.
  struct Closer {
    Pool* pool;
    void operator()(Connection* connection) const;
  };
  using Lease = std::unique_ptr<Connection, Closer>;

  explicit Pool(Address address);

  const std::string& name() const { return address_.name; }
  /// Waits so long at most, if all connections are lent.
  Result<Lease> take(std::chrono::milliseconds patience);
  /// For a sound connection that is in no transaction.
  void give_back(Lease lease);
  /// After a failure, as the others would each fail in their turn.
  void close_idle();

  /// What to notify on the channel "redpoll", after a commit under the lock with this number.
  std::string notice_for(int64_t number) const { return text(number, " ", own_name_); }
  /// Whether another process has notified so since this was last asked. True too if that cannot be known, as
  /// behind a pooler.
  bool has_news(int64_t number);

  /// The database's clock, which `set_clock` must keep fresh.
  std::chrono::milliseconds now() const;
  bool needs_clock() const;
  void set_clock(std::chrono::milliseconds reading, std::chrono::steady_clock::time_point asked);

 private:
  using Clock = std::chrono::steady_clock;

  Result<Lease> connect(std::unique_lock<std::mutex>& lock);

  void listen(std::unique_lock<std::mutex>& lock);

  const Address address_;
  const std::string own_name_;  // at random
  mutable std::mutex mutex_;
  std::condition_variable freed_;
  std::vector<std::unique_ptr<Connection>> idle_;
  size_t lent_ = 0;
  std::optional<Error> refusal_;  // of the latest try to connect
  Clock::time_point refused_at_;
  bool is_direct_ = false;                // as the latest connection was
  std::unique_ptr<Connection> listener_;  // beside those that are lent
  Clock::time_point listens_again_at_;
  std::set<int64_t> unchanged_;  // the numbers that have had no news since they were asked for
  std::chrono::milliseconds clock_reading_{};
  Clock::time_point clock_read_at_;
};

}  // namespace redpoll::postgres
