#include "host/simulator/rounds/workers.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <new>
#include <thread>

namespace redpoll {
namespace {

constexpr std::chrono::milliseconds kPollInterval{2};
constexpr std::chrono::milliseconds kStayAwakeFor{50};  // bridges the work of one thread between two rounds

// Greedy scheduling: each item goes to the rank that would finish it first. Gives each rank's items.
std::vector<std::vector<size_t>> assign_to_ranks(const std::vector<int64_t>& costs,
                                                 const std::vector<int>& threads) {
  std::vector<std::vector<size_t>> assigned(threads.size());
  std::vector<int64_t> loads(threads.size());
  for (size_t item = 0; item < costs.size(); ++item) {
    size_t best = 0;
    for (size_t rank = 1; rank < threads.size(); ++rank) {
      if ((loads[rank] + costs[item]) * threads[best] < (loads[best] + costs[item]) * threads[rank])
        best = rank;
    }
    assigned[best].push_back(item);
    loads[best] += costs[item];
  }
  return assigned;
}

}  // namespace

Result<Workers> Workers::create(const std::shared_ptr<const Model>& model, TaskRunner first, int threads,
                                std::function<bool()> cancelled, Ranks& ranks) {
  RP_CHECK(threads > 0);
  Workers workers;
  workers.cancelled_ = std::move(cancelled);
  workers.workers_.push_back({.runner = std::move(first)});
  for (int i = 1; i < threads; ++i) {
    TaskRunner runner = RP_TRY(TaskRunner::create(model));
    workers.workers_.push_back({.runner = std::move(runner)});
  }
  workers.pool_ = std::make_unique<kernels::ThreadPool>(
      threads, kernels::ThreadPool::Options{.spin_time = kStayAwakeFor, .flushes_denormals = false});
  workers.ranks_ = &ranks;
  workers.threads_ = RP_TRY(ranks.all_of(threads));
  return workers;
}

Status Workers::share(const SharedWork& work) {
  if (ranks_->count() == 1) return for_each(work.costs.size(), work.run);
  const std::vector<std::vector<size_t>> assigned = assign_to_ranks(work.costs, threads_);
  const std::vector<size_t>& mine = assigned[ranks_->rank()];
  const Status status =
      for_each(mine.size(), [&](Worker& worker, size_t i) { return work.run(worker, mine[i]); });
  if (!status.ok()) return ranks_->agree(status);
  Parcel results;
  for (const size_t item : mine) work.transfer_result(item, results);
  std::vector<Parcel> all = RP_TRY(ranks_->exchange(std::move(results)));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (rank == ranks_->rank()) continue;
    for (const size_t item : assigned[rank]) work.transfer_result(item, all[rank]);
  }
  return {};
}

Status Workers::for_each(size_t count, const std::function<Status(Worker&, size_t)>& work) {
  const auto attempt = [&](Worker& worker, size_t item) -> Status {
    if (cancelled_ && cancelled_()) return Error{ErrorKind::kCancelled, "interrupted"};
    try {
      return work(worker, item);
    } catch (const std::bad_alloc&) {
      return Error{ErrorKind::kIo, "out of memory; try fewer threads or a smaller batch"};
    } catch (const std::exception& error) {
      // Nothing may unwind past the threads that still use this frame.
      return Error{ErrorKind::kIo, text("the simulation failed: ", error.what())};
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

  std::atomic<int> busy = 0;
  const auto work_as = [&](int share) {
    ++busy;
    drain(workers_[static_cast<size_t>(share)]);
    --busy;
    if (share == 0) wait_for_other_threads(busy);
  };
  pool_->run(static_cast<int>(std::clamp<size_t>(count, 1, static_cast<size_t>(pool_->count()))), work_as);
  return failure;
}

void Workers::wait_for_other_threads(const std::atomic<int>& busy) const {
  const auto spin_until = std::chrono::steady_clock::now() + kStayAwakeFor;
  while (busy > 0) {
    if (std::chrono::steady_clock::now() < spin_until) {
      std::this_thread::yield();
      continue;
    }
    // Python sees a signal only on the caller's thread, so that keeps asking.
    if (cancelled_) cancelled_();
    std::this_thread::sleep_for(kPollInterval);
  }
}

}  // namespace redpoll
