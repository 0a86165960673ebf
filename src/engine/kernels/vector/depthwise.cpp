// Convolution with one filter per channel. Vectors run along the channels.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/epilogue.h"
#include "engine/kernels/vector/rows.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// A 3 x 3 filter's sums, and their pointers, just fit the registers.
constexpr int kMaxTaps = 9;
// Pixels whose data stays in the L1 cache while each vector of channels passes over them.
constexpr Index kBlockPixels = 64;

// Interleaved pixels mislead the hardware prefetcher, so this many pixels ahead are prefetched by hand.
constexpr Index kPixelsAhead = 16;

// Of the source, only the lowest row of taps reads what earlier pixels have not.
template <int kPixels>
HWY_INLINE void fetch_ahead(const Stencil& s, Index pixel, const float* source, const float* target) {
  if (pixel + kPixelsAhead + kPixels > s.pixels) return;
  if (s.taps.down.a > 0) source += (s.taps.down.count - 1) * s.taps.down.a;
  RP_UNROLL for (int i = 0; i < kPixels; ++i) {
    __builtin_prefetch(source + s.sources[pixel + kPixelsAhead + i]);
    __builtin_prefetch(target + s.targets[pixel + kPixelsAhead + i], 1);
  }
}

template <int kTaps>
HWY_NOINLINE void sum_taps(const Stencil& shared, const Block* taps, const float* source, const float* target,
                           float* filter) {
  const Stencil stencil = shared;
  for (Index first = 0; first < stencil.pixels; first += kBlockPixels) {
    const Index end = smaller(first + kBlockPixels, stencil.pixels);
    for (Index channel = 0; channel < stencil.channels; channel += kLanes) {
      const float* seen[kTaps];
      Vector sums[kTaps];
      RP_UNROLL for (int t = 0; t < kTaps; ++t) {
        seen[t] = source + taps[t].a + channel;
        sums[t] = zero();
      }
      for (Index pixel = first; pixel < end; ++pixel) {
        const Vector gradient = load(target + channel + stencil.targets[pixel]);
        const Index at = stencil.sources[pixel];
        RP_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = hn::MulAdd(load(seen[t] + at), gradient, sums[t]);
      }
      const auto offset = [&](int t) RP_INLINE { return taps[t].b + channel; };
      RP_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = sums[t] + load(filter + offset(t));
      store_each(sums, filter, offset, stencil.channels - channel);
    }
  }
}

}  // namespace

// Pixels go in groups: they share each load of the filter, and their sums do not wait on one another.
void depthwise(const Stencil& stencil, const float* source, const float* filter, float* target,
               const Epilogue& epilogue) {
  const Stencil s = stencil;  // copies that no store can alias
  const Epilogue own = epilogue;
  for_each_group<8, 4, 1>(s.pixels, [&]<class G>(Index pixel, G) RP_INLINE {
    const float* seen[G::kSize];
    RP_UNROLL for (int i = 0; i < G::kSize; ++i) seen[i] = source + s.sources[pixel + i];
    for (Index channel = 0; channel < s.channels; channel += kLanes) {
      if (G::kSize == 8 && channel % kLineFloats == 0)
        fetch_ahead<8>(s, pixel, source + channel, target + channel);
      Vector sums[G::kSize];
      RP_UNROLL for (Vector& sum : sums) sum = zero();
      for_each_tap(s.taps, [&](Index a, Index b) RP_INLINE {
        const Vector weights = load(filter + b + channel);
        RP_UNROLL for (int i = 0; i < G::kSize; ++i) sums[i] =
            hn::MulAdd(load(seen[i] + (a + channel)), weights, sums[i]);
      });
      const auto offset = [&](int i) RP_INLINE { return s.targets[pixel + i] + channel; };
      finish_column(own, sums, target, offset, channel, s.channels);
    }
  });
}

void depthwise_filter_gradient(const Stencil& stencil, const float* source, const float* target,
                               float* filter) {
  Block taps[kMaxTaps];
  Index left = stencil.taps.down.count * stencil.taps.across.count;
  Index held = 0;
  for_each_tap(stencil.taps, [&](Index a, Index b) {
    taps[held++] = {static_cast<int32_t>(a), static_cast<int32_t>(b)};
    if (held < next_block(left, kMaxTaps)) return;
    with_group_of<kMaxTaps>(held,
                            [&]<class G>(G) { sum_taps<G::kSize>(stencil, taps, source, target, filter); });
    left -= held;
    held = 0;
  });
}

}  // namespace redpoll::kernels::RP_ISA
