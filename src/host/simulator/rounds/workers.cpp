#include "host/simulator/rounds/workers.h"

#include <sched.h>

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

// Each item in turn goes to the rank that would finish it first.
std::vector<std::vector<size_t>> deal(const std::vector<int64_t>& costs, const std::vector<int>& threads) {
  std::vector<std::vector<size_t>> hands(threads.size());
  std::vector<int64_t> loads(threads.size());
  for (size_t item = 0; item < costs.size(); ++item) {
    size_t best = 0;
    for (size_t rank = 1; rank < threads.size(); ++rank) {
      if ((loads[rank] + costs[item]) * threads[best] < (loads[best] + costs[item]) * threads[rank])
        best = rank;
    }
    hands[best].push_back(item);
    loads[best] += costs[item];
  }
  return hands;
}

}  // namespace

int available_threads() {
#ifdef __linux__
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) return std::max(1, CPU_COUNT(&allowed));
#endif
  return std::max(1, static_cast<int>(std::thread::hardware_concurrency()));
}

Result<Workers> Workers::create(const std::shared_ptr<const Model>& model, TaskRunner first, int threads,
                                std::function<bool()> cancelled, Ranks& ranks) {
  RP_CHECK(threads > 0);
  Workers team;
  team.cancelled_ = std::move(cancelled);
  team.workers_.push_back({std::move(first)});
  for (int i = 1; i < threads; ++i) {
    TaskRunner runner = RP_TRY(TaskRunner::create(model));
    team.workers_.push_back({std::move(runner)});
  }
  team.pool_ = std::make_unique<kernels::Threads>(
      threads, kernels::Threads::Habits{.patience = kStayAwakeFor, .flushes_denormals = false});
  team.ranks_ = &ranks;
  Parcel mine;
  mine.put(threads);
  for (Parcel& theirs : RP_TRY(ranks.exchange(mine))) team.threads_.push_back(theirs.take<int>());
  return team;
}

Status Workers::share(const SharedWork& work) {
  if (ranks_->count() == 1) return for_each(work.costs.size(), work.run);
  const std::vector<std::vector<size_t>> hands = deal(work.costs, threads_);
  const std::vector<size_t>& mine = hands[ranks_->rank()];
  const Status status =
      for_each(mine.size(), [&](Worker& worker, size_t i) { return work.run(worker, mine[i]); });
  if (!status.ok()) return ranks_->agree(status);
  Parcel results;
  for (const size_t item : mine) work.put_result(item, results);
  std::vector<Parcel> all = RP_TRY(ranks_->exchange(std::move(results)));
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (rank == ranks_->rank()) continue;
    for (const size_t item : hands[rank]) work.take_result(item, all[rank]);
  }
  return {};
}

Result<std::vector<Score>> Workers::share_scoring(
    size_t count, const std::function<Result<Score>(Worker&, size_t)>& score) {
  std::vector<Score> scores(count);
  RP_TRY(share({std::vector<int64_t>(count, 1),
                [&](Worker& worker, size_t item) -> Status {
                  scores[item] = RP_TRY(score(worker, item));
                  return {};
                },
                [&](size_t item, Parcel& parcel) { parcel.put(scores[item]); },
                [&](size_t item, Parcel& parcel) { parcel.take(scores[item]); }}));
  return scores;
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
  const auto take_part = [&](int share) {
    ++busy;
    drain(workers_[static_cast<size_t>(share)]);
    --busy;
    if (share == 0) wait_for_helpers(busy);
  };
  pool_->run(
      static_cast<int>(std::clamp<size_t>(count, 1, static_cast<size_t>(pool_->count()))),
      [](const void* part, int share) { (*static_cast<decltype(&take_part)>(part))(share); }, &take_part);
  return failure;
}

void Workers::wait_for_helpers(const std::atomic<int>& busy) const {
  const auto drowsy_at = std::chrono::steady_clock::now() + kStayAwakeFor;
  while (busy > 0) {
    if (std::chrono::steady_clock::now() < drowsy_at) {
      std::this_thread::yield();
      continue;
    }
    // Python sees a signal only on the caller's thread, so that keeps asking.
    if (cancelled_) cancelled_();
    std::this_thread::sleep_for(kPollInterval);
  }
}

Result<Score> Workers::score(const NamedTensors& weights,
                             std::span<const std::shared_ptr<const Dataset>> datasets, int64_t top_k) {
  for (Worker& worker : workers_) RP_TRY(worker.runner.load(weights));
  std::vector<std::pair<const Dataset*, int64_t>> starts;
  for (const std::shared_ptr<const Dataset>& dataset : datasets) {
    if (dataset->size() == 0) continue;
    const int64_t step = RP_TRY(plan_scoring(workers_[0].runner.trainer(), *dataset)).batch_size;
    for (int64_t first = 0; first < dataset->size(); first += step) starts.emplace_back(dataset.get(), first);
  }
  // Each batch's score has counts for its classes, so only so many are held at once.
  constexpr size_t kBatchesAtOnce = 512;
  Score total;
  for (size_t done = 0; done < starts.size(); done += kBatchesAtOnce) {
    const auto score_batch = [&](Worker& worker, size_t item) {
      const auto [dataset, first] = starts[done + item];
      return score_evaluation_batch(worker.runner.trainer(), *dataset, first, done + item, top_k);
    };
    for (const Score& part :
         RP_TRY(share_scoring(std::min(kBatchesAtOnce, starts.size() - done), score_batch)))
      total += part;
  }
  total.count_pairs();
  total.condense();
  return total;
}

}  // namespace redpoll
