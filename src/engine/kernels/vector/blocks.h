// Moving floats within each 128-bit block of a vector, which is cheap on every processor.
#pragma once

#include "engine/kernels/vector/vector.h"

#if HWY_TARGET != HWY_SCALAR
namespace redpoll::kernels::RP_ISA {

/// Transposes the square of 4 x 4 floats in each block.
template <class AnyTag>
HWY_INLINE void transpose_blocks(AnyTag tag, hn::Vec<AnyTag> (&x)[4]) {
  const hn::Repartition<uint64_t, AnyTag> pairs;
  const auto low = [&](int i)
                       RP_INLINE { return hn::BitCast(pairs, hn::InterleaveLower(tag, x[i], x[i + 1])); };
  const auto high = [&](int i)
                        RP_INLINE { return hn::BitCast(pairs, hn::InterleaveUpper(tag, x[i], x[i + 1])); };
  const hn::Vec<decltype(pairs)> zipped[] = {low(0), low(2), high(0), high(2)};
  RP_UNROLL for (int i = 0; i < 4; i += 2) {
    x[i] = hn::BitCast(tag, hn::InterleaveLower(pairs, zipped[i], zipped[i + 1]));
    x[i + 1] = hn::BitCast(tag, hn::InterleaveUpper(pairs, zipped[i], zipped[i + 1]));
  }
}

template <class AnyTag>
HWY_INLINE auto sum_of_blocks(AnyTag /*tag*/, hn::Vec<AnyTag> x) {
  if constexpr (hn::MaxLanes(AnyTag()) == 4) {
    return x;
  } else {
    const hn::Half<AnyTag> half;
    return sum_of_blocks(half, hn::LowerHalf(half, x) + hn::UpperHalf(half, x));
  }
}

}  // namespace redpoll::kernels::RP_ISA
#endif
