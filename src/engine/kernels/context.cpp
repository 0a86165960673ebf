#include "engine/kernels/context.h"

#include <array>
#include <bit>

namespace redpoll::kernels {
namespace {

// A phone has no more fast cores than this.
constexpr Index kMostParts = 8;
// Bounds the scratch of the parts, which should also stay in the second-level cache.
constexpr Index kMostPartFloats = 96 * 1024;
// Clearing and adding a part then costs a few percent at most.
constexpr Index kLeastCostPerFloat = 24;

}  // namespace

void Crew::run(Index cost, Call call, const void* context) const {
  const Index count = threads_ == nullptr ? 1 : std::min<Index>(threads_->count(), cost / kLeastShareCost);
  if (count <= 1) return call(context, alone());
  const auto job = [=, crew = *this](int index) {
    call(context, {index, count, crew.memory_ + crew.layout_.own_start(index)});
  };
  threads_->run(
      static_cast<int>(count),
      [](const void* shared, int index) { (*static_cast<decltype(&job)>(shared))(index); }, &job);
}

PartialSums::PartialSums(const Loops& loops, Index floats, Index terms, Index cost)
    : loops_(&loops), floats_(floats), cost_(cost) {
  const Index most = std::min({kMostParts, terms, cost / kLeastShareCost,
                               cost / (kLeastCostPerFloat * floats), kMostPartFloats / floats});
  parts_ = static_cast<Index>(std::bit_floor(static_cast<size_t>(std::max<Index>(most, 1))));
}

PartialSums PartialSums::disjoint(const Loops& loops, Index floats, Index cost) {
  PartialSums sums(loops, floats, 1, cost);
  sums.disjoint_ = true;
  return sums;
}

Scratch PartialSums::scratch(Scratch other) const {
  const Index part = parts_ > 1 ? round_up(floats_, kLineFloats) : 0;
  return {other.shared + part, other.own, (parts_ - 2) * part};
}

void PartialSums::run(const Crew& crew, float* scratch, float* out, Call call, const void* context) const {
  if (parts_ == 1) {
    std::fill_n(out, floats_, 0.0F);
    return crew.split(disjoint_ ? cost_ : 0, [&](const Share& share) { call(context, share, out); });
  }
  // One thread adds each part as soon as it is made, in the same order, and so needs room for one.
  const bool in_turn = !crew.has_threads();
  const auto sums_of = [&](Index part) {
    return part == 0 ? out : scratch + (in_turn ? 0 : part - 1) * round_up(floats_, kLineFloats);
  };
  const auto add = [&, loop = loops_->map_loop(Function::kAdd)](Index part, Range floats) {
    const std::array<const float*, 2> operands = {out + floats.first, sums_of(part) + floats.first};
    loop(out + floats.first, operands.data(), floats.size());
  };
  crew.split(parts_ * kLeastShareCost, [&](const Share& share) {
    const Range parts = share.of(parts_);
    for (Index part = parts.first; part < parts.end; ++part) {
      std::fill_n(sums_of(part), floats_, 0.0F);
      call(context, {part, parts_, share.scratch}, sums_of(part));
      if (in_turn && part > 0) add(part, {0, floats_});
    }
  });
  if (in_turn) return;
  crew.split(parts_ * floats_, [&](const Share& share) {
    for (Index part = 1; part < parts_; ++part) add(part, share.of(floats_, kLineFloats));
  });
}

}  // namespace redpoll::kernels
