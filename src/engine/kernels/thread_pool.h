// The threads that share a step. Kernels last microseconds, so a worker spins between them, and sleeps only
// when steps have stopped coming.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

namespace redpoll::kernels {

class Threads {
 public:
  using Job = void (*)(const void* context, int share);

  struct Habits {
    /// How long an idle worker stays awake. A virtual processor that has slept can take milliseconds to wake.
    std::chrono::milliseconds patience;
    bool flushes_denormals;
  };
  static constexpr Habits kForKernels{std::chrono::milliseconds(1), true};

  /// The caller's is one of them. There are fewer if the system refuses to start more.
  explicit Threads(int count, Habits habits = kForKernels);
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads();

  int count() const { return static_cast<int>(workers_.size()) + 1; }

  /// Runs each of `shares`, at most `count()`, and returns when all are done. A share goes to the same worker
  /// each time, whose cache may hold its data; but the caller does any that has not been started when it is
  /// free, so a busy machine does not hold it up.
  void run(int shares, Job job, const void* context);

 private:
  class Worker;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace redpoll::kernels
