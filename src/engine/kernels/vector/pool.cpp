// Max pooling. Vectors run along the channels, and a few pixels go together to hide the latency of comparing.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/rows.h"

namespace redpoll::kernels::RP_ISA {

void max_pool(const Stencil& stencil, const float* first_indices, const float* image, float* maxima,
              float* argmax) {
  const Stencil s = stencil;  // a copy that no store can alias
  for_each_group<4, 1>(s.pixels, [&]<class G>(Index pixel, G) RP_INLINE {
    const float* seen[G::kSize];
    RP_UNROLL for (int i = 0; i < G::kSize; ++i) seen[i] = image + s.sources[pixel + i];
    for (Index channel = 0; channel < s.channels; channel += kLanes) {
      Vector best[G::kSize];
      Vector best_tap[G::kSize];
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
        best[i] = splat(-kInfinity);
        best_tap[i] = zero();
      }
      for_each_tap(s.taps, [&](Index a, Index b) RP_INLINE {
        const Vector tap = splat(static_cast<float>(b));
        RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
          const Vector value = load(seen[i] + (a + channel));
          const Mask is_greater = hn::Or(value > best[i], hn::IsNaN(value));
          best[i] = hn::IfThenElse(is_greater, value, best[i]);
          best_tap[i] = hn::IfThenElse(is_greater, tap, best_tap[i]);
        }
      });
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) best_tap[i] =
          best_tap[i] + splat(first_indices[pixel + i]);
      const auto offset = [&](int i) RP_INLINE { return s.targets[pixel + i] + channel; };
      store_each(best, maxima, offset, s.channels - channel);
      store_each(best_tap, argmax, offset, s.channels - channel);
    }
  });
}

void max_unpool(const Stencil& stencil, const float* first_indices, const float* values, const float* argmax,
                bool add, float* image) {
  const Stencil s = stencil;
  for_each_group<4, 1>(s.pixels, [&]<class G>(Index pixel, G) RP_INLINE {
    for (Index channel = 0; channel < s.channels; channel += kLanes) {
      Vector value[G::kSize];
      Vector best_tap[G::kSize];
      Index seen[G::kSize];
      RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
        value[i] = load(values + s.targets[pixel + i] + channel);
        best_tap[i] = load(argmax + s.targets[pixel + i] + channel) - splat(first_indices[pixel + i]);
        seen[i] = s.sources[pixel + i] + channel;
      }
      // For one tap, no two pixels have the same source, so their stores do not collide.
      for_each_tap(s.taps, [&](Index a, Index b) RP_INLINE {
        const Vector tap = splat(static_cast<float>(b));
        Vector shares[G::kSize];
        RP_UNROLL for (int i = 0; i < G::kSize; ++i) {
          shares[i] = hn::IfThenElseZero(best_tap[i] == tap, value[i]);
          if (add) shares[i] = shares[i] + load(image + a + seen[i]);
        }
        store_each(
            shares, image + a, [&](int i) RP_INLINE { return seen[i]; }, s.channels - channel);
      });
    }
  });
}

}  // namespace redpoll::kernels::RP_ISA
