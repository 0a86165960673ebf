#include "services/sql/postgres/pool.h"

#include <cstdlib>

#include "services/common/secrets.h"

namespace redpoll::postgres {
namespace {

using namespace std::chrono_literals;

constexpr auto kReconnectEvery = 200ms;
constexpr auto kListenAgainAfter = 1s;
constexpr auto kClockHoldsFor = 1s;
constexpr auto kSlowClockReading = 100ms;

Result<std::unique_ptr<Connection>> try_to_open(const Address& address, const char* script = nullptr) try {
  std::unique_ptr<Connection> connection = RP_TRY(Connection::open(address));
  if (script != nullptr) RP_TRY(connection->run_script(script));
  return connection;
} catch (const std::bad_alloc&) {
  return out_of_memory();
}

}  // namespace

Pool::Pool(Address address) : address_(std::move(address)), own_name_(random_hex(8)) {}

void Pool::Closer::operator()(Connection* connection) const {
  std::default_delete<Connection>()(connection);
  const std::lock_guard lock(pool->mutex_);
  --pool->lent_;
  pool->freed_.notify_one();
}

Result<Pool::Lease> Pool::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (!freed_.wait_for(lock, patience, [&] { return lent_ < kMaxConnections; }))
    return Error{ErrorKind::kIo, text("all ", kMaxConnections, " connections are in use")};
  while (!idle_.empty()) {
    std::unique_ptr<Connection> connection = std::move(idle_.back());
    idle_.pop_back();
    if (!connection->is_open()) continue;
    ++lent_;
    return Lease(connection.release(), {this});
  }
  return connect(lock);
}

Result<Pool::Lease> Pool::connect(std::unique_lock<std::mutex>& lock) {
  if (refusal_ && Clock::now() < refused_at_ + kReconnectEvery) return *refusal_;
  ++lent_;  // so that no other thread takes its place meanwhile
  lock.unlock();
  Result<std::unique_ptr<Connection>> opened = try_to_open(address_);
  lock.lock();
  refused_at_ = Clock::now();
  refusal_ = opened.ok() ? std::nullopt : std::optional(opened.error());
  if (opened.ok()) {
    is_direct_ = (*opened)->is_direct();
    return Lease(opened->release(), {this});
  }
  --lent_;
  freed_.notify_one();
  return opened.error();
}

void Pool::give_back(Lease lease) {
  const std::lock_guard lock(mutex_);
  std::unique_ptr<Connection> connection(lease.release());
  --lent_;
  freed_.notify_one();
  idle_.push_back(std::move(connection));
}

void Pool::close_idle() {
  const std::lock_guard lock(mutex_);
  idle_.clear();
  listener_.reset();
}

// It tries only while another connection is known to be sound, so that no request waits for a database that
// is away.
void Pool::listen(std::unique_lock<std::mutex>& lock) {
  if (!is_direct_ || idle_.empty() || Clock::now() < listens_again_at_) return;
  listens_again_at_ = Clock::time_point::max();
  lock.unlock();
  Result<std::unique_ptr<Connection>> opened = try_to_open(address_, "LISTEN redpoll");
  lock.lock();
  listens_again_at_ = Clock::now() + kListenAgainAfter;
  unchanged_.clear();
  if (opened.ok()) listener_ = std::move(*opened);
}

bool Pool::has_news(int64_t number) {
  std::unique_lock lock(mutex_);
  if (!listener_) listen(lock);
  if (!listener_) return true;
  const Result<std::vector<std::string>> notices = listener_->take_notifications();
  if (!notices.ok()) {
    listener_.reset();
    return true;
  }
  for (const std::string& notice : *notices) {
    if (!notice.ends_with(own_name_)) unchanged_.erase(std::strtoll(notice.c_str(), nullptr, 10));
  }
  return unchanged_.insert(number).second;
}

std::chrono::milliseconds Pool::now() const {
  const std::lock_guard lock(mutex_);
  return clock_reading_ + std::chrono::floor<std::chrono::milliseconds>(Clock::now() - clock_read_at_);
}

bool Pool::needs_clock() const {
  const std::lock_guard lock(mutex_);
  return Clock::now() >= clock_read_at_ + kClockHoldsFor;
}

void Pool::set_clock(std::chrono::milliseconds reading, Clock::time_point asked) {
  const std::lock_guard lock(mutex_);
  if (Clock::now() > asked + kSlowClockReading && clock_read_at_ != Clock::time_point()) return;
  clock_read_at_ = Clock::now();
  clock_reading_ = reading;
}

}  // namespace redpoll::postgres
