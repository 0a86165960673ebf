// Threads that each have a trainer of their own.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "base/result.h"
#include "device/scoring.h"
#include "device/task.h"
#include "update/accumulator.h"

namespace redpoll {

/// The processors that this process may run on.
int available_threads();

struct Worker {
  TaskRunner runner;
  Update update;
  /// By group, of the updates that it has made in the open round. Each has no memory until its first.
  std::vector<UpdateSum> sums;
};

class Workers {
 public:
  /// The others get runners of the same model as `first`. `cancelled` may be empty. It is called on any of
  /// the threads, and every few milliseconds on the caller's while that waits for the rest.
  static Result<Workers> create(const std::shared_ptr<const Model>& model, TaskRunner first, int threads,
                                std::function<bool()> cancelled);

  const std::function<bool()>& cancelled() const { return cancelled_; }

  std::span<Worker> all() { return workers_; }

  /// Calls `work` for each item from 0 to `count - 1`, starting them in order; the caller's thread takes
  /// part. Stops starting items after a failure, and returns that of the lowest item.
  Status for_each(size_t count, const std::function<Status(Worker&, size_t item)>& work);

  /// The same bits on any number of threads.
  Result<Score> score(const NamedTensors& weights, std::span<const std::shared_ptr<const Dataset>> datasets,
                      int64_t top_k);

 private:
  std::vector<Worker> workers_;
  std::function<bool()> cancelled_;
};

}  // namespace redpoll
