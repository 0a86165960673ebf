// What a kernel is called with, a thread pool and scratch memory, and how it splits its work among the
// threads.
//
// Results never depend on the number of threads. A kernel splits only independent work, and no loop's
// arithmetic for an element depends on where its range starts. A sum across threads goes through PartialSums.
#pragma once

#include <algorithm>

#include "engine/kernels/operand.h"
#include "engine/kernels/thread_pool.h"

namespace redpoll::kernels {

/// The scratch memory that a kernel needs, in floats. The shared part comes first, and then each thread's.
struct Scratch {
  Index shared = 0;
  Index per_thread = 0;
  Index shared_if_threaded = 0;  // follows `shared`, and is needed only with several threads

  Scratch for_threads(int count) const { return {shared + (count > 1 ? shared_if_threaded : 0), per_thread}; }

  Index thread_offset(Index thread) const {
    return round_up(shared, kLineFloats) + thread * round_up(per_thread, kLineFloats);
  }
};

struct Range {
  Index first = 0;
  Index end = 0;

  Index size() const { return end - first; }
  bool empty() const { return end <= first; }
  Range within(const Range& other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
};

/// One thread's share of some work: part `index` of `count` even parts.
struct Share {
  Index index = 0;
  Index count = 1;
  float* scratch = nullptr;  // the thread's own

  /// Its part of 0 to `total`, cut at multiples of `grain`. It may be empty.
  Range of(Index total, Index grain = 1) const {
    if (count == 1) return {0, total};
    const auto cut = [&](Index at) {
      return std::min(total, (total * at / count + grain / 2) / grain * grain);
    };
    return {cut(index), index + 1 == count ? total : cut(index + 1)};
  }
};

/// The cost of work is the floats that it moves. This many multiply-adds take about as long as moving one.
constexpr Index kMultiplyAddsPerMove = 8;
/// The least work for a thread, about two microseconds. Less would not pay for the signals between two cores.
constexpr Index kMinShareCost = 12 * 1024;

class KernelContext {
 public:
  /// Without `threads`, the caller does all the work.
  KernelContext(ThreadPool* threads, float* memory, Scratch layout)
      : threads_(threads), memory_(memory), layout_(layout) {}

  float* shared() const { return memory_; }
  /// False too if the system refused to start any worker, since the scratch is then laid out for one thread.
  bool has_threads() const { return threads_ != nullptr && threads_->count() > 1; }
  /// All the work as one share, for the calling thread.
  Share alone() const { return {0, 1, memory_ + layout_.thread_offset(0)}; }

  /// A parallel for: calls `work(share)` on as many threads as the cost is worth.
  void split(Index cost, FunctionRef<const Share&> work) const;

 private:
  ThreadPool* threads_;
  float* memory_;
  Scratch layout_;
};

/// A deterministic parallel sum. It is cut into parts whose number depends on the shapes alone, and their
/// results are added in order.
class PartialSums {
 public:
  PartialSums() = default;
  /// For `floats` results, each a sum that can be cut into at most `terms` parts.
  PartialSums(const Loops& loops, Index floats, Index terms, Index cost);
  /// For work whose shares add to different results, and so need no parts.
  static PartialSums disjoint(const Loops& loops, Index floats, Index cost);

  Index parts() const { return parts_; }
  /// A kernel's whole scratch, given what it needs besides. The parts go at the end of the shared floats.
  Scratch scratch(Scratch other = {}) const;

  /// `work(share, sums)` adds a share of the terms to `sums`, which start as zeros.
  void operator()(const KernelContext& context, float* scratch, float* out,
                  FunctionRef<const Share&, float*> work) const;

 private:
  const Loops* loops_ = nullptr;
  Index floats_ = 0;
  Index cost_ = 0;
  Index parts_ = 1;
  bool disjoint_ = false;
};

}  // namespace redpoll::kernels
