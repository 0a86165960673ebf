#include "engine/kernels/context.h"

#include <array>
#include <bit>

namespace redpoll::kernels {
namespace {

// A phone has no more fast cores than this.
constexpr Index kMaxParts = 8;
// Bounds the scratch of the parts, which should also stay in the L2 cache.
constexpr Index kMaxPartFloats = 96 * 1024;
// Clearing and adding a part then costs a few percent at most.
constexpr Index kMinCostPerFloat = 24;

}  // namespace

void KernelContext::split(Index cost, FunctionRef<const Share&> work) const {
  const Index count = threads_ == nullptr ? 1 : std::min<Index>(threads_->count(), cost / kMinShareCost);
  if (count <= 1) return work(alone());
  threads_->run(static_cast<int>(count), [=, self = *this](int index) {
    work({index, count, self.memory_ + self.layout_.thread_offset(index)});
  });
}

PartialSums::PartialSums(const Loops& loops, Index floats, Index terms, Index cost)
    : loops_(&loops), floats_(floats), cost_(cost) {
  const Index limit = std::min(
      {kMaxParts, terms, cost / kMinShareCost, cost / (kMinCostPerFloat * floats), kMaxPartFloats / floats});
  parts_ = static_cast<Index>(std::bit_floor(static_cast<size_t>(std::max<Index>(limit, 1))));
}

PartialSums PartialSums::disjoint(const Loops& loops, Index floats, Index cost) {
  PartialSums sums(loops, floats, 1, cost);
  sums.disjoint_ = true;
  return sums;
}

Scratch PartialSums::scratch(Scratch other) const {
  const Index part = parts_ > 1 ? round_up(floats_, kLineFloats) : 0;
  return {other.shared + part, other.per_thread, (parts_ - 2) * part};
}

void PartialSums::operator()(const KernelContext& context, float* scratch, float* out,
                             FunctionRef<const Share&, float*> work) const {
  if (parts_ == 1) {
    std::fill_n(out, floats_, 0.0F);
    return context.split(disjoint_ ? cost_ : 0, [&](const Share& share) { work(share, out); });
  }
  // A single thread adds each part as soon as it is made, in the same order, and so needs scratch for only
  // one.
  const bool is_serial = !context.has_threads();
  const auto sums_of = [&](Index part) {
    return part == 0 ? out : scratch + (is_serial ? 0 : part - 1) * round_up(floats_, kLineFloats);
  };
  const auto add = [&, loop = loops_->map_loop(Function::kAdd)](Index part, Range floats) {
    const std::array<const float*, 2> operands = {out + floats.first, sums_of(part) + floats.first};
    loop(out + floats.first, operands.data(), floats.size());
  };
  context.split(parts_ * kMinShareCost, [&](const Share& share) {
    const Range parts = share.of(parts_);
    for (Index part = parts.first; part < parts.end; ++part) {
      std::fill_n(sums_of(part), floats_, 0.0F);
      work({part, parts_, share.scratch}, sums_of(part));
      if (is_serial && part > 0) add(part, {0, floats_});
    }
  });
  if (is_serial) return;
  context.split(parts_ * floats_, [&](const Share& share) {
    for (Index part = 1; part < parts_; ++part) add(part, share.of(floats_, kLineFloats));
  });
}

}  // namespace redpoll::kernels
