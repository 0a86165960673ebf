#include "simulator/workers.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <new>
#include <system_error>
#include <thread>

namespace redpoll {
namespace {

constexpr int64_t kBatchesPerItem = 4;

}  // namespace

int available_threads() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return std::max(1, CPU_COUNT(&allowed));
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

Result<Workers> Workers::create(const std::shared_ptr<const Model>& model, int threads,
                                std::function<bool()> cancelled) {
  RP_CHECK(threads > 0);
  Workers team;
  team.cancelled_ = std::move(cancelled);
  for (int i = 0; i < threads; ++i) team.workers_.push_back({RP_TRY(TaskRunner::create(model))});
  return team;
}

Status Workers::for_each(size_t count, const std::function<Status(Worker&, size_t)>& work) {
  const auto attempt = [&](Worker& worker, size_t item) -> Status {
    if (cancelled_ && cancelled_()) return Error{ErrorKind::kCancelled, "interrupted"};
    try {
      return work(worker, item);
    } catch (const std::bad_alloc&) {
      return Error{ErrorKind::kIo, "out of memory; try fewer threads or a smaller batch"};
    }
  };

  std::atomic<size_t> next = 0;
  std::mutex mutex;
  size_t failed_item = count;
  Status failure;
  const auto drain = [&](Worker& worker) {
    for (size_t item = next++; item < count; item = next++) {
      Status status = attempt(worker, item);
      if (status.ok()) continue;
      next = count;
      const std::lock_guard lock(mutex);
      if (item < failed_item) {
        failed_item = item;
        failure = std::move(status);
      }
    }
  };

  std::vector<std::jthread> threads;
  try {
    for (size_t i = 1; i < std::min(count, workers_.size()); ++i)
      threads.emplace_back(drain, std::ref(workers_[i]));
  } catch (const std::system_error&) {
    // The system has no more threads to give. Those that did start do the work, with the same result.
  }
  drain(workers_[0]);
  threads.clear();
  return failure;
}

Result<Score> Workers::score(const NamedTensors& weights, const Dataset& dataset) {
  for (Worker& worker : workers_) RP_TRY(worker.runner.trainer().load_state_dict(weights));
  const int64_t step = scoring_batch_size(first_trainer().model()) * kBatchesPerItem;
  std::vector<Score> parts(static_cast<size_t>((dataset.size() + step - 1) / step));
  RP_TRY(for_each(parts.size(), [&](Worker& worker, size_t item) -> Status {
    const int64_t first = static_cast<int64_t>(item) * step;
    Trainer& trainer = worker.runner.trainer();
    // A model may draw random numbers even in evaluation.
    trainer.seed(RandomKey().with("evaluation").with(item));
    parts[item] = RP_TRY(score_examples(trainer, dataset, first, std::min(step, dataset.size() - first)));
    return {};
  }));
  Score total;
  for (const Score& part : parts) total += part;
  return total;
}

}  // namespace redpoll
