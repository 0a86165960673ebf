// Convolution with one filter per channel. Vectors run along the channels.
#include "kernels/vector/entry_points.h"
#include "kernels/vector/epilogue.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// Pixels at a time: they share each load of the filter, and their sums do not wait on one another.
constexpr Index kPixels = 4;

template <Index kCount>
struct Group {
  static constexpr Index kSize = kCount;
};

template <class Visitor>
HWY_INLINE void for_each_group(Index first, Index end, Visitor visit) {
  for (; first + kPixels <= end; first += kPixels) visit(first, Group<kPixels>());
  for (; first < end; ++first) visit(first, Group<1>());
}

}  // namespace

void depthwise(const Depthwise& conv, const float* image, const float* filter, float* features,
               const Epilogue& epilogue) {
  for_each_group(0, conv.pixel_count, [&]<class G>(Index pixel, G) RP_INLINE {
    for_each_vector(conv.channels, [&](Index channel, auto lanes) RP_INLINE {
      Vector sums[G::kSize];
      for (Vector& sum : sums) sum = zero();
      for (Index tap = 0; tap < conv.tap_count; ++tap) {
        const Vector weights = load(filter + conv.taps[tap].b + channel);
        const float* seen = image + conv.taps[tap].a + channel;
        for (Index i = 0; i < G::kSize; ++i)
          sums[i] = hn::MulAdd(load(seen + conv.pixels[pixel + i]), weights, sums[i]);
      }
      for (Index i = 0; i < G::kSize; ++i) {
        const Index place = (pixel + i) * conv.channels + channel;
        lanes.store(finish(epilogue, sums[i], place, channel), features + place);
      }
    });
  });
}

void depthwise_image_gradient(const Depthwise& conv, const float* features, const float* filter,
                              float* image) {
  for_each_group(0, conv.pixel_count, [&]<class G>(Index pixel, G) RP_INLINE {
    for_each_vector(conv.channels, [&](Index channel, auto lanes) RP_INLINE {
      Vector gradients[G::kSize];
      for (Index i = 0; i < G::kSize; ++i)
        gradients[i] = load(features + (pixel + i) * conv.channels + channel);
      for (Index tap = 0; tap < conv.tap_count; ++tap) {
        const Vector weights = load(filter + conv.taps[tap].b + channel);
        for (Index i = 0; i < G::kSize; ++i) {
          float* seen = image + conv.taps[tap].a + channel + conv.pixels[pixel + i];
          lanes.store(hn::MulAdd(gradients[i], weights, load(seen)), seen);
        }
      }
    });
  });
}

void depthwise_filter_gradient(const Depthwise& conv, const float* image, const float* features,
                               float* filter) {
  constexpr Index kBlock = 64;  // pixels whose data stays in the first-level cache over all taps
  for (Index first = 0; first < conv.pixel_count; first += kBlock) {
    for_each_vector(conv.channels, [&](Index channel, auto lanes) RP_INLINE {
      for (Index tap = 0; tap < conv.tap_count; ++tap) {
        const float* seen = image + conv.taps[tap].a + channel;
        Vector sums[kPixels] = {zero(), zero(), zero(), zero()};
        for_each_group(first, smaller(first + kBlock, conv.pixel_count),
                       [&]<class G>(Index pixel, G) RP_INLINE {
                         for (Index i = 0; i < G::kSize; ++i) {
                           const Vector gradient = load(features + (pixel + i) * conv.channels + channel);
                           sums[i] = hn::MulAdd(load(seen + conv.pixels[pixel + i]), gradient, sums[i]);
                         }
                       });
        float* weights = filter + conv.taps[tap].b + channel;
        lanes.store(load(weights) + ((sums[0] + sums[1]) + (sums[2] + sums[3])), weights);
      }
    });
  }
}

}  // namespace redpoll::kernels::RP_ISA
