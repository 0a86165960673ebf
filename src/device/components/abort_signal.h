// How one thread tells another to stop.
#pragma once

#include <atomic>
#include <chrono>
#include <memory>

namespace redpoll::sdk {

/// A span, or a moment since the Unix epoch.
using Milliseconds = std::chrono::milliseconds;

/// Any thread may call anything, and so may a signal handler. Once triggered, it stays so.
class AbortSignal {
 public:
  /// It counts as triggered whenever `parent` does, which must outlive it.
  explicit AbortSignal(const AbortSignal* parent = nullptr) : parent_(parent) {}

  void trigger() { triggered_ = true; }
  bool triggered() const { return triggered_ || (parent_ != nullptr && parent_->triggered()); }

 private:
  const AbortSignal* parent_;
  std::atomic<bool> triggered_ = false;
};

/// A new signal that keeps its parent alive. `parent` may be null.
inline std::shared_ptr<AbortSignal> make_child_signal(const std::shared_ptr<AbortSignal>& parent) {
  return {new AbortSignal(parent.get()), [parent](AbortSignal* own) { delete own; }};
}

}  // namespace redpoll::sdk
