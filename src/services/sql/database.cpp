#include "services/sql/database.h"

#include <mutex>
#include <set>

namespace redpoll {

const char* interned(std::string sql) {
  static std::mutex mutex;
  static std::set<std::string> statements;
  const std::lock_guard lock(mutex);
  return statements.insert(std::move(sql)).first->c_str();
}

std::chrono::milliseconds wall_time() {
  return std::chrono::floor<std::chrono::milliseconds>(std::chrono::system_clock::now().time_since_epoch());
}

Status Schema::check(int64_t version, bool may_be_empty) const {
  if (version < 0 || version > std::ssize(steps)) {
    return unsupported("a newer Redpoll wrote it: its schema has version ", version,
                       ", and this release knows up to ", steps.size());
  }
  if (version == 0 && !may_be_empty) return invalid("it holds no ", owner, "'s state");
  return {};
}

void Transaction::write(const char* sql, std::span<const SqlValue> values) const {
  RP_CHECK(number_ == database_.transaction_number_);
  database_.written_ = true;
  if (!database_.failure_) database_.run(sql, values, nullptr);
}

void Database::read(const char* sql, std::span<const SqlValue> values, const Visit& visit) {
  if (!failure_) run(sql, values, &visit);
}

int64_t Database::read_integer(const char* sql, SqlValues values) {
  int64_t found = 0;
  read(sql, values, [&](const SqlRow& row) { found = row.integer(0); });
  return found;
}

void Database::fail(Error error, Cause cause) {
  if (failure_) return;
  failure_ = std::move(error);
  cause_ = cause;
}

bool Database::claim_corruption() {
  if (!failure_ || cause_ != Cause::kCorrupt) return false;
  cause_ = Cause::kDamage;
  return true;
}

Transaction Database::lock() {
  if (others_may_write() && !failure_) {
    wait_for_lock();
    blocks_others_ = !failure_;
    if (blocks_others_ && catch_up_) catch_up_();
  }
  return {*this, transaction_number_};
}

Status Database::commit() {
  end_transaction();
  ++transaction_number_;
  blocks_others_ = written_ = false;
  if (failure_) return *std::exchange(failure_, std::nullopt);
  return {};
}

}  // namespace redpoll
