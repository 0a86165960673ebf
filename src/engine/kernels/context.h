// What a kernel's call works with: threads and scratch memory.
//
// Results never depend on the number of threads. A kernel divides only what is independent, since no loop's
// arithmetic for an element depends on where its range starts; a sum goes through PartialSums.
#pragma once

#include <algorithm>

#include "engine/kernels/operand.h"
#include "engine/kernels/thread_pool.h"

namespace redpoll::kernels {

/// In floats.
struct Scratch {
  Index shared = 0;
  Index own = 0;             // for each thread
  Index shared_by_many = 0;  // follows `shared`, and is needed only with several threads

  Scratch for_threads(int count) const { return {shared + (count > 1 ? shared_by_many : 0), own}; }

  Index own_start(Index thread) const {
    return round_up(shared, kLineFloats) + thread * round_up(own, kLineFloats);
  }
};

struct Range {
  Index first = 0;
  Index end = 0;

  Index size() const { return end - first; }
  bool empty() const { return end <= first; }
  Range within(const Range& other) const { return {std::max(first, other.first), std::min(end, other.end)}; }
};

/// One of `count` even parts of some work.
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
/// About two microseconds: less would not pay for the signals between two cores.
constexpr Index kLeastShareCost = 12 * 1024;

class Crew {
 public:
  /// Without `threads`, the caller does all the work.
  Crew(Threads* threads, float* memory, Scratch layout)
      : threads_(threads), memory_(memory), layout_(layout) {}

  float* shared() const { return memory_; }
  /// Not if the system refused to start any, for the scratch is then laid out for one.
  bool has_threads() const { return threads_ != nullptr && threads_->count() > 1; }
  Share alone() const { return {0, 1, memory_ + layout_.own_start(0)}; }

  /// Calls `work(share)` on as many threads as the cost is worth.
  template <class Work>
  void split(Index cost, const Work& work) const {
    run(
        cost, [](const void* context, const Share& share) { (*static_cast<const Work*>(context))(share); },
        &work);
  }

 private:
  using Call = void (*)(const void* context, const Share& share);
  void run(Index cost, Call call, const void* context) const;

  Threads* threads_;
  float* memory_;
  Scratch layout_;
};

/// A sum that threads can share. It is cut into parts whose number depends on the shapes alone, and their
/// results are added in order.
class PartialSums {
 public:
  PartialSums() = default;
  /// Of `floats` results, over `terms` that can be taken apart.
  PartialSums(const Loops& loops, Index floats, Index terms, Index cost);
  /// For work whose shares add to different results, and so need no parts.
  static PartialSums disjoint(const Loops& loops, Index floats, Index cost);

  Index parts() const { return parts_; }
  /// What a kernel needs whose other scratch is given. The parts go at the end of the shared floats.
  Scratch scratch(Scratch other = {}) const;

  /// `work(share, sums)` adds a share of the terms to `sums`, which start as zeros.
  template <class Work>
  void operator()(const Crew& crew, float* scratch, float* out, const Work& work) const {
    const auto call = [](const void* context, const Share& share, float* sums) {
      (*static_cast<const Work*>(context))(share, sums);
    };
    run(crew, scratch, out, call, &work);
  }

 private:
  using Call = void (*)(const void* context, const Share& share, float* sums);
  void run(const Crew& crew, float* scratch, float* out, Call call, const void* context) const;

  const Loops* loops_ = nullptr;
  Index floats_ = 0;
  Index cost_ = 0;
  Index parts_ = 1;
  bool disjoint_ = false;
};

}  // namespace redpoll::kernels
