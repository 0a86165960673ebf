// Max pooling. Vectors run along the channels, and a few pixels go together to hide the latency of comparing.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/taps.h"

namespace redpoll::kernels::RP_ISA {

void max_pool(const Sight& sight, const float* first_places, const float* image, float* maxima,
              float* places) {
  const Sight s = sight;  // a copy that no store can alias
  for_each_group<4, 1>(s.pixels, [&]<class G>(Index pixel, G) RP_INLINE {
    const float* seen[G::kSize];
    RP_UNROLL for (int i = 0; i < G::kSize; ++i) seen[i] = image + s.sources[pixel + i];
    for (Index channel = 0; channel < s.channels; channel += kLanes) {
      Vector best[G::kSize];
      Vector winner[G::kSize];
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
        best[i] = splat(-kInfinity);
        winner[i] = zero();
      }
      for_each_tap(s.taps, [&](Index a, Index b) RP_INLINE {
        const Vector tap = splat(static_cast<float>(b));
        RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
          const Vector value = load(seen[i] + (a + channel));
          const Mask wins = hn::Or(value > best[i], hn::IsNaN(value));
          best[i] = hn::IfThenElse(wins, value, best[i]);
          winner[i] = hn::IfThenElse(wins, tap, winner[i]);
        }
      });
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) winner[i] = winner[i] + splat(first_places[pixel + i]);
      const auto place = [&](int i) RP_INLINE { return s.targets[pixel + i] + channel; };
      store_each(best, maxima, place, s.channels - channel);
      store_each(winner, places, place, s.channels - channel);
    }
  });
}

void max_unpool(const Sight& sight, const float* first_places, const float* values, const float* places,
                bool add, float* image) {
  const Sight s = sight;
  for_each_group<4, 1>(s.pixels, [&]<class G>(Index pixel, G) RP_INLINE {
    for (Index channel = 0; channel < s.channels; channel += kLanes) {
      Vector value[G::kSize];
      Vector winner[G::kSize];
      Index seen[G::kSize];
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
        value[i] = load(values + s.targets[pixel + i] + channel);
        winner[i] = load(places + s.targets[pixel + i] + channel) - splat(first_places[pixel + i]);
        seen[i] = s.sources[pixel + i] + channel;
      }
      // Through one tap, no two pixels see the same.
      for_each_tap(s.taps, [&](Index a, Index b) RP_INLINE {
        const Vector tap = splat(static_cast<float>(b));
        Vector shares[G::kSize];
        RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
          shares[i] = hn::IfThenElseZero(winner[i] == tap, value[i]);
          if (add) shares[i] = shares[i] + load(image + a + seen[i]);
        }
        store_each(
            shares, image + a, [&](int i) RP_INLINE { return seen[i]; }, s.channels - channel);
      });
    }
  });
}

}  // namespace redpoll::kernels::RP_ISA
