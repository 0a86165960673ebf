// The simulator's thread pool. Each thread has a trainer of its own, and each MPI rank has a pool.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/result.h"
#include "device/task/task.h"
#include "device/update/accumulator.h"
#include "engine/kernels/thread_pool.h"
#include "host/simulator/devices/components.h"
#include "host/simulator/ranks/ranks.h"

namespace redpoll {

/// What one thread works with.
struct Worker {
  TaskRunner runner;
  TrainingResult result;  // of its latest task; the next reuses the memory
  /// The sums of its updates in the open round, one for each group. A sum is allocated when it is first used.
  std::vector<UpdateSum> sums;
};

/// Work whose items have results that every rank needs.
struct SharedWork {
  std::vector<int64_t> costs;  // of each item, in any unit; best in falling order
  std::function<Status(Worker&, size_t item)> run;
  std::function<void(size_t item, Parcel&)> transfer_result;  // with `Parcel::transfer`
};

class Workers {
 public:
  /// The caller's thread gets `first`, and each other a new runner of `model`. `cancelled` may be empty. It
  /// is called on any of the threads, and every few milliseconds on the caller's while that waits for the
  /// rest.
  static Result<Workers> create(const std::shared_ptr<const Model>& model, TaskRunner first, int threads,
                                std::function<bool()> cancelled, Ranks& ranks);

  const std::function<bool()>& cancelled() const { return cancelled_; }

  std::span<Worker> all() { return workers_; }
  Ranks& ranks() { return *ranks_; }

  /// Runs each item on one rank, so that all have about as much to do for their threads.
  Status share(const SharedWork& work);

 private:
  /// Calls `work` for each item from 0 to `count - 1`, starting them in order; the caller's thread takes
  /// part. Stops starting items after a failure, and returns that of the lowest item.
  Status for_each(size_t count, const std::function<Status(Worker&, size_t item)>& work);

  void wait_for_other_threads(const std::atomic<int>& busy) const;

  std::vector<Worker> workers_;
  std::unique_ptr<kernels::ThreadPool> pool_;
  std::function<bool()> cancelled_;
  Ranks* ranks_ = nullptr;
  std::vector<int> threads_;  // of each rank
};

}  // namespace redpoll
