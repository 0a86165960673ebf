#include "engine/kernels/elementwise/copy.h"

#include <bit>

#include <algorithm>

namespace redpoll::kernels {

Copy::Copy(const Loops& loops, Layout from, Strides to) : loops_(&loops) {
  if (from.is_integer()) {  // moved as pairs of 32-bit words
    from.shape.push_back(2);
    for (Strides* strides : {&from.strides, &to}) {
      for (int64_t& stride : *strides) stride *= 2;
      strides->push_back(1);
    }
  }
  LoopNest nest = LoopNest::over(from.shape, {from.strides, to}, order_of(to));
  const LoopNest::Loop columns = nest.take_innermost();
  // If the source runs along another axis, pair that with the target's: the two make a transpose.
  const auto along_source = std::ranges::find(nest.strides[0], 1);
  const LoopNest::Loop rows = columns.strides[0] > 1 && along_source != nest.strides[0].end()
                                  ? nest.take(static_cast<size_t>(along_source - nest.strides[0].begin()))
                                  : nest.take_innermost();
  nest_ = {std::move(nest), rows, columns};
  cost_ = nest_.count();
}

void Copy::operator()(const void* from, void* to, const Share& share) const {
  nest_.for_each<2>(share, [&](const auto& start_of, Index rows, Index columns) {
    loops_->copy(static_cast<const float*>(from) + start_of(0), {rows, columns, nest_.strides_of(0)},
                 static_cast<float*>(to) + start_of(1), nest_.strides_of(1));
  });
}

void narrow_to_bfloat16(const float* from, Index count, uint16_t* to) {
  for (Index i = 0; i < count; ++i) {
    const auto bits = std::bit_cast<uint32_t>(from[i]);
    const bool rounds = (bits & 0x7FFFFFFFU) < 0x7F7F0000U;
    to[i] = static_cast<uint16_t>((rounds ? bits + 0x7FFFU + (bits >> 16U & 1U) : bits) >> 16U);
  }
}

}  // namespace redpoll::kernels
