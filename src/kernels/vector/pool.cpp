// Max pooling. Vectors run along the channels.
#include "kernels/vector/entry_points.h"
#include "kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {
namespace {

// The input positions that one output sees along an axis.
struct Reach {
  Index first;
  Index end;
  Index step;

  HWY_INLINE Reach(const Slide& slide, Index output)
      : first(output * slide.stride - slide.padding),
        end(smaller(first + (slide.kernel - 1) * slide.dilation + 1, slide.input)),
        step(slide.dilation) {
    while (first < 0) first += step;
  }
};

// One output pixel's vector of channels.
struct Site {
  Reach down;
  Reach across;
  Index width;
  Index image;   // where these channels start in the image
  Index output;  // and in the output

  // Calls `visit(pixel)` for each pixel seen, as `h * width + w`.
  template <class Visitor>
  HWY_INLINE void for_each_pixel(Visitor visit) const {
    for (Index h = down.first; h < down.end; h += down.step) {
      for (Index w = across.first; w < across.end; w += across.step) visit(h * width + w);
    }
  }
};

template <class Visitor>
HWY_INLINE void for_each_site(const Pooling& pool, Visitor visit) {
  const Slide height = pool.window.height;
  const Slide width = pool.window.width;
  const Index channels = pool.channels;
  Index output = 0;
  for (Index image = 0; image < pool.images; ++image) {
    const Index start = image * height.input * width.input * channels;
    for (Index row = 0; row < height.output; ++row) {
      const Reach down(height, row);
      for (Index column = 0; column < width.output; ++column, output += channels) {
        const Reach across(width, column);
        for_each_vector(channels, [&](Index channel, auto lanes) RP_INLINE {
          visit(Site{down, across, width.input, start + channel, output + channel}, lanes);
        });
      }
    }
  }
}

HWY_INLINE bool overlaps(const Slide& slide) { return (slide.kernel - 1) * slide.dilation >= slide.stride; }

HWY_INLINE Vector as_place(Index pixel) { return splat(static_cast<float>(pixel)); }

}  // namespace

void max_pool(const Pooling& pool, const float* image, float* maxima, float* places) {
  const Index channels = pool.channels;
  for_each_site(pool, [&](const Site& site, auto lanes) RP_INLINE {
    Vector best = splat(-kInfinity);
    Vector place = as_place(site.down.first * site.width + site.across.first);
    site.for_each_pixel([&](Index pixel) RP_INLINE {
      const Vector value = load(image + site.image + pixel * channels);
      const Mask wins = hn::Or(value > best, hn::IsNaN(value));
      best = hn::IfThenElse(wins, value, best);
      place = hn::IfThenElse(wins, as_place(pixel), place);
    });
    lanes.store(best, maxima + site.output);
    lanes.store(place, places + site.output);
  });
}

void max_unpool(const Pooling& pool, const float* values, const float* places, float* image) {
  const Index channels = pool.channels;
  const Index count = pool.images * pool.window.height.input * pool.window.width.input * channels;
  __builtin_memset(image, 0, static_cast<size_t>(count) * sizeof(float));
  // Where windows do not overlap nothing is read back, which with few channels would wait on the last store.
  const bool adds = overlaps(pool.window.height) || overlaps(pool.window.width);
  for_each_site(pool, [&](const Site& site, auto lanes) RP_INLINE {
    const Vector value = load(values + site.output);
    const Vector place = load(places + site.output);
    site.for_each_pixel([&](Index pixel) RP_INLINE {
      float* target = image + site.image + pixel * channels;
      const Vector share = hn::IfThenElseZero(place == as_place(pixel), value);
      lanes.store(adds ? load(target) + share : share, target);
    });
  });
}

}  // namespace redpoll::kernels::RP_ISA
