#include "services/sql/database.h"

namespace redpoll {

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

void Database::write(const char* sql, std::span<const SqlValue> values) {
  take_turn();
  written_ = true;
  if (!failure_) run(sql, values, nullptr);
}

void Database::read(const char* sql, std::span<const SqlValue> values, const Visit& visit) {
  if (!failure_) run(sql, values, &visit);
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

void Database::take_turn() {
  if (!may_change() || failure_) return;
  wait_for_turn();
  has_turn_ = !failure_;
  if (has_turn_ && catch_up_) catch_up_();
}

Status Database::commit() {
  end_transaction();
  has_turn_ = written_ = false;
  if (failure_) return *std::exchange(failure_, std::nullopt);
  return {};
}

}  // namespace redpoll
