// Convolution with one filter per channel. Vectors run along the channels.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/epilogue.h"
#include "engine/kernels/vector/taps.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// A 3 x 3 filter's sums, and their pointers, just fit the registers.
constexpr int kMostTaps = 9;
// Pixels whose data stays in the first-level cache while each vector of channels sweeps them.
constexpr Index kBlockPixels = 64;

// Pixels side by side mislead the processor's prefetcher, so it is told of those this far on.
constexpr Index kPixelsAhead = 16;

// Of the source, only the lowest row of taps sees what earlier pixels have not.
template <int kPixels>
HWY_INLINE void fetch_ahead(const Sight& s, Index pixel, const float* source, const float* target) {
  if (pixel + kPixelsAhead + kPixels > s.pixels) return;
  if (s.taps.down.a > 0) source += (s.taps.down.count - 1) * s.taps.down.a;
  RP_UNROLL for (int i = 0; i < kPixels; ++i) {
    __builtin_prefetch(source + s.sources[pixel + kPixelsAhead + i]);
    __builtin_prefetch(target + s.targets[pixel + kPixelsAhead + i], 1);
  }
}

template <int kTaps>
HWY_NOINLINE void sum_taps(const Sight& shared, const Block* taps, const float* source, const float* target,
                           float* filter) {
  const Sight sight = shared;
  for (Index first = 0; first < sight.pixels; first += kBlockPixels) {
    const Index end = smaller(first + kBlockPixels, sight.pixels);
    for (Index channel = 0; channel < sight.channels; channel += kLanes) {
      const float* seen[kTaps];
      Vector sums[kTaps];
      RP_UNROLL for (int t = 0; t < kTaps; ++t) {
        seen[t] = source + taps[t].a + channel;
        sums[t] = zero();
      }
      for (Index pixel = first; pixel < end; ++pixel) {
        const Vector gradient = load(target + channel + sight.targets[pixel]);
        const Index at = sight.sources[pixel];
        RP_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = hn::MulAdd(load(seen[t] + at), gradient, sums[t]);
      }
      const auto place = [&](int t) RP_INLINE { return taps[t].b + channel; };
      RP_UNROLL for (int t = 0; t < kTaps; ++t) sums[t] = sums[t] + load(filter + place(t));
      store_each(sums, filter, place, sight.channels - channel);
    }
  }
}

}  // namespace

// Pixels go in groups: they share each load of the filter, and their sums do not wait on one another.
void depthwise(const Sight& sight, const float* source, const float* filter, float* target,
               const Epilogue& epilogue) {
  const Sight s = sight;  // copies that no store can alias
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
      const auto place = [&](int i) RP_INLINE { return s.targets[pixel + i] + channel; };
      finish_column(own, sums, target, place, channel, s.channels);
    }
  });
}

void depthwise_filter_gradient(const Sight& sight, const float* source, const float* target, float* filter) {
  Block taps[kMostTaps];
  Index left = sight.taps.down.count * sight.taps.across.count;
  Index held = 0;
  for_each_tap(sight.taps, [&](Index a, Index b) {
    taps[held++] = {static_cast<int32_t>(a), static_cast<int32_t>(b)};
    if (held < next_piece(left, kMostTaps)) return;
    with_group_of<kMostTaps>(held,
                             [&]<class G>(G) { sum_taps<G::kSize>(sight, taps, source, target, filter); });
    left -= held;
    held = 0;
  });
}

}  // namespace redpoll::kernels::RP_ISA
