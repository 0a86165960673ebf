#include "engine/kernels/conv/pool.h"

namespace redpoll::kernels {
namespace {

bool overlaps(const Slide& slide) { return (slide.kernel - 1) * slide.dilation >= slide.stride; }

// Each input is seen exactly once.
bool tiles(const Slide& slide) {
  return slide.kernel == slide.stride && slide.dilation == 1 &&
         slide.output * slide.stride >= slide.input + slide.padding;
}

}  // namespace

MaxPool::MaxPool(const Loops& loops, const Window& window, Index images, Index channels)
    : loops_(&loops),
      window_(window),
      images_(images),
      input_{window.height.input, window.width.input, channels},
      patches_(window, Direction::kForwards, Cut::kByTarget, images, input_,
               {window.height.output, window.width.output, channels}) {
  patches_.for_each({0, patches_.chunk()}, {}, [&](const Patches::Visit& visit) {
    for (Index i = 0; i < visit.pixels; ++i) {
      const Index place = patches_.sources(visit)[i] / channels % input_.pixels();
      first_places_.push_back(static_cast<float>(place));
    }
  });
}

Sight MaxPool::sight_of(const Patches::Visit& visit) const {
  Grid taps = visit.patch.taps(window_, input_, 0);
  for (Walk* walk : {&taps.down, &taps.across}) walk->b = walk->a / input_.channels;
  return patches_.sight(visit, taps, input_.channels);
}

void MaxPool::pool(const float* image, float* maxima, float* places, const Crew& crew) const {
  crew.split(2 * images_ * input_.floats(), [&](const Share& share) {
    patches_.for_each({0, images_}, share, [&](const Patches::Visit& visit) {
      loops_->max_pool(sight_of(visit), first_places_.data() + visit.start, image + visit.source,
                       maxima + visit.target, places + visit.target);
    });
  });
}

void MaxPool::unpool(const float* values, const float* places, float* image, const Crew& crew) const {
  const bool adds = overlaps(window_.height) || overlaps(window_.width);
  const bool clears = !tiles(window_.height) || !tiles(window_.width);
  crew.split(2 * images_ * input_.floats(), [&](const Share& share) {
    // The order of the sums depends on how the pixels are grouped, so where there are any, images go one by
    // one.
    const Index chunk = adds ? 1 : patches_.chunk();
    const Range images = share.of(images_);
    for (Index first = images.first; first < images.end; first += chunk) {
      const Range some = images.within({first, first + chunk});
      if (clears) std::fill_n(image + first * input_.floats(), some.size() * input_.floats(), 0.0F);
      patches_.for_each(some, {}, [&](const Patches::Visit& visit) {
        loops_->max_unpool(sight_of(visit), first_places_.data() + visit.start, values + visit.target,
                           places + visit.target, adds, image + visit.source);
      });
    }
  });
}

}  // namespace redpoll::kernels
