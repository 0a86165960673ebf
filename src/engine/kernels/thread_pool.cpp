#include "engine/kernels/thread_pool.h"

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <system_error>
#include <thread>

#include "base/platform/cores.h"
#include "engine/kernels/dispatch.h"

namespace redpoll::kernels {
namespace {

constexpr int kSpinsBeforeYield = 256;

void relax(int spins) {
  if (spins % kSpinsBeforeYield == 0) return std::this_thread::yield();
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb");
#endif
}

}  // namespace

class alignas(64) ThreadPool::Worker {
 public:
  Worker(int share, Options options) : share_(share), thread_([this, options] { serve(options); }) {}

  ~Worker() {
    announce(State::kStopped);
    thread_.join();
  }

  void offer(Job job) {
    job_ = job;
    announce(State::kOffered);
  }

  /// Runs the offered share on the calling thread, unless another has taken it.
  void try_share() {
    State expected = State::kOffered;
    if (!state_.compare_exchange_strong(expected, State::kTaken)) return;
    job_(share_);
    state_.store(State::kIdle, std::memory_order_release);
  }

  void wait() const {
    for (unsigned spins = 1; state_.load(std::memory_order_acquire) != State::kIdle; ++spins)
      relax(static_cast<int>(spins % kSpinsBeforeYield));
  }

 private:
  enum class State : uint8_t { kIdle, kOffered, kTaken, kStopped };

  void announce(State state) {
    state_ = state;
    if (!sleeping_) return;
    const std::lock_guard lock(mutex_);
    wake_.notify_one();
  }

  bool has_work() const {
    const State state = state_;
    return state == State::kOffered || state == State::kStopped;
  }

  void serve(Options options) {
    std::optional<FlushDenormals> flush;
    if (options.flushes_denormals) flush.emplace();
    while (state_ != State::kStopped) {
      if (!spin_for_work(options.spin_time)) sleep();
      try_share();
    }
  }

  bool spin_for_work(std::chrono::milliseconds spin_time) const {
    using Clock = std::chrono::steady_clock;
    // Most waits end before the clock is worth reading.
    for (std::optional<Clock::time_point> until; !until || Clock::now() < *until;) {
      for (int spins = 1; spins <= kSpinsBeforeYield; ++spins) {
        if (has_work()) return true;
        relax(spins);
      }
      if (!until) until = Clock::now() + spin_time;
    }
    return false;
  }

  void sleep() {
    std::unique_lock lock(mutex_);
    sleeping_ = true;
    if (!has_work()) wake_.wait(lock);
    sleeping_ = false;
  }

  std::atomic<State> state_ = State::kIdle;
  std::atomic<bool> sleeping_ = false;
  int share_;
  Job job_;
  std::mutex mutex_;
  std::condition_variable wake_;
  std::thread thread_;  // last, since it uses the rest at once
};

ThreadPool::ThreadPool(int count, Options options) {
  if (platform::is_on_battery()) options.spin_time = {};
  try {
    for (int share = 1; share < count; ++share) workers_.push_back(std::make_unique<Worker>(share, options));
  } catch (const std::system_error&) {
    // Results do not depend on the count, so fewer will do.
  }
}

ThreadPool::~ThreadPool() = default;

void ThreadPool::run(int shares, Job job) {
  const auto others = static_cast<size_t>(shares - 1);
  for (size_t i = 0; i < others; ++i) workers_[i]->offer(job);
  job(0);
  for (size_t i = 0; i < others; ++i) workers_[i]->try_share();
  for (size_t i = 0; i < others; ++i) workers_[i]->wait();
}

}  // namespace redpoll::kernels
