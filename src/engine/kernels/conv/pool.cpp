#include "engine/kernels/conv/pool.h"

namespace redpoll::kernels {
namespace {

bool overlaps(const Slide& slide) { return (slide.kernel - 1) * slide.dilation >= slide.stride; }

// Whether each input is in exactly one window.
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
      const Index index = patches_.sources(visit)[i] / channels % input_.pixels();
      first_indices_.push_back(static_cast<float>(index));
    }
  });
}

Stencil MaxPool::stencil_of(const Patches::Visit& visit) const {
  BlockGrid taps = visit.patch.taps(window_, input_, 0);
  for (BlockRun* walk : {&taps.down, &taps.across}) walk->b = walk->a / input_.channels;
  return patches_.stencil(visit, taps, input_.channels);
}

void MaxPool::pool(const float* image, float* maxima, float* argmax, const KernelContext& context) const {
  context.split(2 * images_ * input_.floats(), [&](const Share& share) {
    patches_.for_each({0, images_}, share, [&](const Patches::Visit& visit) {
      loops_->max_pool(stencil_of(visit), first_indices_.data() + visit.start, image + visit.source,
                       maxima + visit.target, argmax + visit.target);
    });
  });
}

void MaxPool::unpool(const float* values, const float* argmax, float* image,
                     const KernelContext& context) const {
  const bool adds = overlaps(window_.height) || overlaps(window_.width);
  const bool clears = !tiles(window_.height) || !tiles(window_.width);
  context.split(2 * images_ * input_.floats(), [&](const Share& share) {
    // The order of the sums depends on how pixels are grouped, so where windows overlap, images go one by
    // one.
    const Index chunk = adds ? 1 : patches_.chunk();
    const Range images = share.of(images_);
    for (Index first = images.first; first < images.end; first += chunk) {
      const Range some = images.within({first, first + chunk});
      if (clears) std::fill_n(image + first * input_.floats(), some.size() * input_.floats(), 0.0F);
      patches_.for_each(some, {}, [&](const Patches::Visit& visit) {
        loops_->max_unpool(stencil_of(visit), first_indices_.data() + visit.start, values + visit.target,
                           argmax + visit.target, adds, image + visit.source);
      });
    }
  });
}

}  // namespace redpoll::kernels
