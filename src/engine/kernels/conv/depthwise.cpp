// Convolution with one filter per channel.
#include "engine/kernels/conv/methods.h"

namespace redpoll::kernels {
namespace {

class Depthwise final : public Convolution {
 public:
  Depthwise(const Loops& loops, ConvPass pass, const ConvShape& shape)
      : loops_(loops),
        shape_(shape, pass),
        makes_filter_(pass == ConvPass::kFilterGradient),
        patches_(shape_.patches(Cut::kByTarget)) {
    if (makes_filter_)
      sums_ = {loops, shape.filter_floats(), shape.images * shape.output().height, shape.cost()};
  }

  Scratch scratch() const override { return sums_.scratch(); }

  void run(const float* first, const float* second, float* result, const Epilogue& epilogue,
           const KernelContext& context) const override {
    if (makes_filter_) {
      return sums_(context, context.shared(), result, [&](const Share& share, float* sums) {
        for_each(share, [&](const Patches::Visit& visit, const Stencil& stencil, Index tap) {
          loops_.depthwise_filter_gradient(stencil, first + visit.source, second + visit.target, sums + tap);
        });
      });
    }
    context.split(shape_.cost(), [&](const Share& share) {
      for_each(share, [&](const Patches::Visit& visit, const Stencil& stencil, Index tap) {
        loops_.depthwise(stencil, first + visit.source, second + tap, result + visit.target,
                         advanced(epilogue, visit.target, 0));
      });
    });
  }

 private:
  template <class Visitor>
  void for_each(const Share& share, Visitor work) const {
    patches_.for_each({0, shape_.images}, share, [&](const Patches::Visit& visit) {
      const BlockGrid taps = visit.patch.taps(shape_.window, shape_.source(), shape_.channels);
      work(visit, patches_.stencil(visit, taps, shape_.channels),
           visit.patch.first_tap(shape_.window) * shape_.channels);
    });
  }

  const Loops& loops_;
  GatherShape shape_;
  bool makes_filter_;
  Patches patches_;
  PartialSums sums_;
};

}  // namespace

Method depthwise(const Loops& loops, ConvPass pass, const ConvShape& shape) {
  return std::make_unique<Depthwise>(loops, pass, shape);
}

}  // namespace redpoll::kernels
