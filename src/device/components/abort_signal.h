// How one thread tells another to stop.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>

namespace redpoll::sdk {

/// A span, or a moment since the Unix epoch.
using Milliseconds = std::chrono::milliseconds;

/// Any thread may call anything, and so may a signal handler. Once triggered, it stays so.
class AbortSignal {
 public:
  /// It counts as triggered whenever `parent` does, which must outlive it.
  explicit AbortSignal(const AbortSignal* parent = nullptr) : parent_(parent) {}

  /// Only the first call sets the value and the time.
  void trigger(int64_t value = 0, Milliseconds now = {}) {
    if (claimed_.exchange(true)) return;
    value_ = value;
    time_ = now;
    triggered_ = true;
  }

  bool triggered() const { return source() != nullptr; }
  /// Its own, else its parent's; 0 until it is triggered.
  int64_t value() const { return triggered() ? source()->value_ : 0; }
  Milliseconds trigger_time() const { return triggered() ? source()->time_ : Milliseconds(); }

 private:
  const AbortSignal* source() const {
    if (triggered_) return this;
    return parent_ == nullptr ? nullptr : parent_->source();
  }

  const AbortSignal* parent_;
  std::atomic<bool> claimed_ = false;
  std::atomic<bool> triggered_ = false;
  int64_t value_ = 0;
  Milliseconds time_{};
};

}  // namespace redpoll::sdk
