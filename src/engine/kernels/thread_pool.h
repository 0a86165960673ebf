// The thread pool that runs a step. Kernels last microseconds, so a worker spins between them, and sleeps
// only when steps have stopped coming.
#pragma once

#include <chrono>
#include <memory>
#include <vector>

namespace redpoll::kernels {

/// A reference to a function object, which must outlive it. Unlike std::function, it never allocates.
template <class... Args>
class FunctionRef {
 public:
  FunctionRef() = default;
  template <class Callable>
  FunctionRef(const Callable& function)
      : function_(&function),
        call_([](const void* erased, Args... args) { (*static_cast<const Callable*>(erased))(args...); }) {}

  void operator()(Args... args) const { call_(function_, args...); }

 private:
  const void* function_ = nullptr;
  void (*call_)(const void*, Args...) = nullptr;
};

class ThreadPool {
 public:
  using Job = FunctionRef</*share=*/int>;

  struct Options {
    /// How long an idle worker spins before it sleeps. A virtual processor that has slept can take
    /// milliseconds to wake.
    std::chrono::milliseconds spin_time;
    bool flushes_denormals;
  };
  static constexpr Options kForKernels{std::chrono::milliseconds(1), true};

  /// `count` includes the calling thread. There are fewer if the system refuses to start more.
  explicit ThreadPool(int count, Options options = kForKernels);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int count() const { return static_cast<int>(workers_.size()) + 1; }

  /// Runs the job for each of `shares`, at most `count()`, and returns when all are done. A share goes to the
  /// same worker each time, whose cache may hold its data. But the caller steals any share that has not been
  /// started when it is free, so a busy machine does not hold it up.
  void run(int shares, Job job);

 private:
  class Worker;
  std::vector<std::unique_ptr<Worker>> workers_;
};

}  // namespace redpoll::kernels
