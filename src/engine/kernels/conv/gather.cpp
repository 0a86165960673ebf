// The forward pass and the image gradient as matrix products whose rows are the target's pixels.
#include <utility>

#include "engine/kernels/conv/methods.h"
#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {
namespace {

class Gather : public Convolution {
 protected:
  Gather(const Loops& loops, const GatherShape& shape, Cut cut)
      : loops_(loops), shape_(shape), patches_(shape.patches(cut)) {}

  // The product for one tap of the first group, without its addresses.
  Gemm product_of(const Patches::Visit& visit, Strided filter_strides) const {
    return {{.rows = visit.pixels,
             .columns = shape_.columns(),
             .depth = shape_.depth(),
             .a_rows = {patches_.sources(visit)},
             .c_rows = {patches_.targets(visit)},
             .a_step = 1,
             .b_step = filter_strides.row},
            filter_strides.column};
  }

  const Loops& loops_;
  GatherShape shape_;
  Patches patches_;
};

class ByPixel final : public Gather {
 public:
  ByPixel(const Loops& loops, const GatherShape& shape) : Gather(loops, shape, Cut::kByTarget) {}

  Scratch scratch() const override {
    return {shape_.is_backwards() ? shape_.filter_floats() : 0,
            packing_floats(loops_, shape_.taps() * shape_.depth(), shape_.columns())};
  }

  void run(const float* source, const float* filter, float* target, const Epilogue& epilogue,
           const KernelContext& context) const override {
    const Index depth = shape_.depth();
    const Index columns = shape_.columns();
    const bool backwards = shape_.is_backwards();
    if (backwards) filter = transposed(filter, context);
    context.split(shape_.cost(), [&](const Share& share) {
      patches_.for_each({0, shape_.images}, share, [&](const Patches::Visit& visit) {
        Gemm product = product_of(visit, {backwards ? columns : shape_.features, 1});
        product.grid = visit.patch.taps(shape_.window, shape_.source(), shape_.tap_floats());
        if (!backwards && shape_.has_runs())
          product.product.depth *= std::exchange(product.grid.across.count, 1);
        const float* taps = filter + visit.patch.first_tap(shape_.window) * shape_.tap_floats();
        for (Index group = 0; group < shape_.groups; ++group) {
          const Index offset = visit.target + group * columns;
          multiply(loops_,
                   product.at(source + visit.source + group * depth,
                              taps + group * columns * (backwards ? depth : 1), target + offset,
                              advanced(epilogue, offset, group * columns)),
                   share.scratch);
        }
      });
    });
  }

 private:
  // [taps, features, channels of a group], made once for all patches.
  const float* transposed(const float* filter, const KernelContext& context) const {
    context.split(shape_.filter_floats(), [&](const Share& share) {
      const Range taps = share.of(shape_.taps());
      for (Index start = taps.first * shape_.tap_floats(); start < taps.end * shape_.tap_floats();
           start += shape_.tap_floats())
        loops_.copy(filter + start, {shape_.features, shape_.columns(), {1, shape_.features}},
                    context.shared() + start, {shape_.columns(), 1});
    });
    return context.shared();
  }
};

class ByTap final : public Gather {
 public:
  ByTap(const Loops& loops, const GatherShape& shape) : Gather(loops, shape, Cut::kByTap) {}

  Scratch scratch() const override {
    return {.per_thread = packing_floats(loops_, shape_.depth(), shape_.columns())};
  }

  void run(const float* source, const float* filter, float* target, const Epilogue& epilogue,
           const KernelContext& context) const override {
    // Threads divide whichever is larger, the filter or the images.
    const bool divides_images =
        shape_.images > 1 && shape_.images * shape_.source().floats() > shape_.filter_floats();
    context.split(shape_.cost(), [&](const Share& share) {
      const Range images = (divides_images ? share : Share{}).of(shape_.images);
      const Range columns = (divides_images ? Share{} : share).of(shape_.columns(), kLineFloats);
      for (Index first = images.first; first < images.end && !columns.empty(); first += patches_.chunk()) {
        for (Index group = 0; group < shape_.groups; ++group) {
          const Index column = group * shape_.columns();
          run_chunk(images.within({first, first + patches_.chunk()}), columns,
                    source + group * shape_.depth(), filter + group * shape_.group_features(),
                    target + column, advanced(epilogue, column, column), share.scratch);
        }
      }
    });
  }

 private:
  void run_chunk(Range images, Range columns, const float* source, const float* filter, float* target,
                 const Epilogue& epilogue, float* scratch) const {
    const ImageShape image = shape_.target();
    const Index start = images.first * image.floats() + columns.first;
    const Index pixels = images.size() * image.pixels();
    clear(loops_, target + start, pixels, columns.size(), image.channels);
    patches_.for_each(images, {}, [&](const Patches::Visit& visit) {
      Gemm product = product_of(visit, shape_.filter_strides());
      product.product.rows = patches_.chunk() * visit.patch.pixels();  // however threads divide it
      product.choose_method(loops_, shape_.filter_floats());
      product.product.rows = visit.pixels;
      float* sums = target + visit.target;
      const float* tap = filter + visit.patch.first_tap(shape_.window) * shape_.tap_floats();
      multiply(loops_, product.at(source + visit.source, tap, sums, {.addend = sums}).only_columns(columns),
               scratch);
    });
    loops_.finish(advanced(epilogue, start, columns.first), target + start, pixels, columns.size(),
                  image.channels);
  }
};

}  // namespace

Method gather(const Loops& loops, const GatherShape& shape, Cut cut) {
  if (cut == Cut::kByTap) return std::make_unique<ByTap>(loops, shape);
  return std::make_unique<ByPixel>(loops, shape);
}

}  // namespace redpoll::kernels
