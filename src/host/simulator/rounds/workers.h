// Threads that each have a trainer of their own, on each of a run's ranks.
#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/result.h"
#include "device/task/scoring.h"
#include "device/task/task.h"
#include "device/update/accumulator.h"
#include "engine/kernels/threads.h"
#include "host/simulator/ranks/ranks.h"

namespace redpoll {

/// The processors that this process may run on.
int available_threads();

struct Worker {
  TaskRunner runner;
  Update update;
  /// By group, of the updates that it has made in the open round. Each has no memory until its first.
  std::vector<UpdateSum> sums;
};

/// Work whose items have results that every rank needs.
struct SharedWork {
  std::vector<int64_t> costs;  // of each item, in any unit; best in falling order
  std::function<Status(Worker&, size_t item)> run;
  std::function<void(size_t item, Parcel&)> put_result;
  std::function<void(size_t item, Parcel&)> take_result;
};

class Workers {
 public:
  /// The others get runners of the same model as `first`. `cancelled` may be empty. It is called on any of
  /// the threads, and every few milliseconds on the caller's while that waits for the rest.
  static Result<Workers> create(const std::shared_ptr<const Model>& model, TaskRunner first, int threads,
                                std::function<bool()> cancelled, Ranks& ranks);

  const std::function<bool()>& cancelled() const { return cancelled_; }

  std::span<Worker> all() { return workers_; }
  Ranks& ranks() { return *ranks_; }

  /// Runs each item on one rank, so that all have about as much to do for their threads.
  Status share(const SharedWork& work);
  /// The same for items of equal cost that each give a score.
  Result<std::vector<Score>> share_scoring(size_t count,
                                           const std::function<Result<Score>(Worker&, size_t item)>& score);

  /// The same bits on any number of threads and ranks.
  Result<Score> score(const NamedTensors& weights, std::span<const std::shared_ptr<const Dataset>> datasets,
                      int64_t top_k);

 private:
  /// Calls `work` for each item from 0 to `count - 1`, starting them in order; the caller's thread takes
  /// part. Stops starting items after a failure, and returns that of the lowest item.
  Status for_each(size_t count, const std::function<Status(Worker&, size_t item)>& work);

  void wait_for_helpers(const std::atomic<int>& busy) const;

  std::vector<Worker> workers_;
  std::unique_ptr<kernels::Threads> pool_;
  std::function<bool()> cancelled_;
  Ranks* ranks_ = nullptr;
  std::vector<int> threads_;  // of each rank
};

}  // namespace redpoll
