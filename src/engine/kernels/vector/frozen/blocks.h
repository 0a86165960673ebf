// A block of 64 floats in registers: how it enters a product with frozen weights, and how it leaves.
#pragma once

#include "engine/kernels/frozen/loops.h"
#include "engine/kernels/vector/epilogue.h"

namespace redpoll::kernels::RP_ISA {

constexpr int kBlockVectors = kTile / kLanes;
using FloatBlock = Vector[kBlockVectors];

// A stage of butterflies between lanes that are `kSpan` apart.
template <int kSpan>
HWY_INLINE Vector butterflies(Vector x) {
#if HWY_TARGET != HWY_SCALAR
  if constexpr (kSpan < kLanes) {
    alignas(64) static constexpr struct Signs {
      constexpr Signs() {
        for (int lane = 0; lane < kLanes; ++lane) of[lane] = (lane & kSpan) != 0 ? -1 : 1;
      }
      float of[kLanes] = {};
    } kSigns;
    const auto partners = [](auto lanes) RP_INLINE {
      if constexpr (kSpan == 1) return hn::Shuffle2301(lanes);
      if constexpr (kSpan == 2) return hn::Shuffle1032(lanes);
#if HWY_ARCH_X86
      if constexpr (kSpan == 4) return hn::SwapAdjacentBlocks(lanes);
      if constexpr (kSpan == 8) return hn::ConcatLowerUpper(kTag, lanes, lanes);
#endif
    };
    return butterflies<2 * kSpan>(hn::MulAdd(x, load(kSigns.of), partners(x)));
  }
#endif
  return x;
}

/// The rotation of base/packing.h, but for its factor of 1/8.
HWY_INLINE void rotate_unscaled(FloatBlock& x) {
  RP_UNROLL for (Vector& one : x) one = butterflies<1>(one);
  RP_UNROLL for (int span = 1; span < kBlockVectors; span *= 2) {
    for (int i = 0; i < kBlockVectors / 2; ++i) {
      const int low = i / span * 2 * span + i % span;
      const Vector sum = x[low] + x[low + span];
      x[low + span] = x[low] - x[low + span];
      x[low] = sum;
    }
  }
}

constexpr float kRotationFactor = 0.125F;

/// The block that starts at `column` of a row. If it is rotated, it still lacks `kRotationFactor`.
HWY_INLINE void read_block(const FrozenInputs& in, Index row, Index column, FloatBlock& x) {
  const float* from = in.x + row * in.stride + column;
  float padded[kTile];
  if (in.columns - column < kTile) {
    for (Index i = 0; i < kTile; ++i) padded[i] = i < in.columns - column ? from[i] : 0;
    from = padded;
  }
  RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) x[v] = load(from + v * kLanes);
  if (in.rotates) rotate_unscaled(x);
  if (in.scales == nullptr) return;
  RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) x[v] = x[v] * load(in.scales + column + v * kLanes);
}

HWY_INLINE void finish_block(const FrozenResults& out, Index row, const float* sums) {
  FloatBlock x;
  RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) x[v] = load(sums + v * kLanes);
  if (out.scales != nullptr) {
    RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) x[v] = x[v] * load(out.scales + v * kLanes);
  }
  if (out.rotates) {
    rotate_unscaled(x);
    RP_UNROLL for (Vector& one : x) one = one * splat(kRotationFactor);
  }
  if (out.row_terms != nullptr) {
    const Vector term = splat(out.row_terms[row]);
    RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) x[v] =
        hn::MulAdd(term, out.column_terms != nullptr ? load(out.column_terms + v * kLanes) : splat(1), x[v]);
  }
  const Index start = row * out.stride;
  if (out.columns == kTile) {
    apply(
        out.epilogue, x, [&](const float* operand, int v) RP_INLINE { return operand + start + v * kLanes; },
        [&](int v) RP_INLINE { return v * kLanes; });
    RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) Whole().store(x[v], out.c + start + v * kLanes);
    return;
  }
  float whole[kTile];
  RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) Whole().store(x[v], whole + v * kLanes);
  for (Index column = 0; column < out.columns; column += kLanes) {
    Vector one[] = {load(whole + column)};
    finish_column(
        out.epilogue, one, out.c, [&](int /*i*/) RP_INLINE { return start + column; }, column, out.columns);
  }
}

}  // namespace redpoll::kernels::RP_ISA
