// The image gradient for few channels. Down the image it gathers, but across it each output pixel adds its
// share to the pixels that it saw, so that a whole filter row fills the vectors.
#include "engine/kernels/conv/methods.h"
#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {
namespace {

// A chunk's gradient is read and written once for each tap of a row, so it should stay near the first-level
// cache.
constexpr Index kSpreadChunkFloats = 20 * 1024;

class SpreadRuns final : public Convolution {
 public:
  SpreadRuns(const Loops& loops, const ConvShape& shape)
      : loops_(loops),
        shape_(shape),
        chunk_(std::clamp<Index>(kSpreadChunkFloats / (shape.input().floats() + shape.output().floats()), 1,
                                 shape.images)) {
    const std::vector<Stretch> columns =
        stretches_of(shape.window.width, Direction::kForwards, Cut::kByTarget);
    for (const Stretch& down : stretches_of(shape.window.height, Direction::kBackwards, Cut::kByTarget)) {
      for (const Stretch& across : columns) {
        const Index apart = down.taps > 0 ? pieces_of(across.taps, shape.window.width.stride) : 0;
        for (Index first = 0; first < std::min(apart, across.count); ++first)
          add_family({down, across}, first, apart);
      }
    }
  }

  Scratch scratch() const override {
    return {shape_.filter_floats(),
            packing_floats(loops_, shape_.window.height.kernel * shape_.features, filter_rows())};
  }

  void run(const float* features, const float* filter, float* image, const Epilogue& epilogue,
           const Crew& crew) const override {
    const Picture input = shape_.input();
    float* transposed = crew.shared();  // [features, filter rows]
    loops_.copy(filter, {shape_.features, filter_rows(), {1, shape_.features}}, transposed,
                {filter_rows(), 1});
    crew.split(shape_.cost(), [&](const Share& share) {
      const Range images = share.of(shape_.images);
      for (Index first = images.first; first < images.end; first += chunk_) {
        const Index count = std::min(chunk_, images.end - first);
        const Index start = first * input.floats();
        std::fill_n(image + start, count * input.floats(), 0.0F);
        for (const Family& family : families_)
          spread(family, count, features + first * shape_.output().floats(), transposed, image + start,
                 share.scratch);
        loops_.finish(advanced(epilogue, start, 0), image + start, count * input.pixels(), input.channels,
                      input.channels);
      }
    });
  }

 private:
  // Pixels of a patch whose runs do not overlap, so that one tile may hold any of them.
  struct Family {
    Patch patch;
    std::vector<int32_t> pixels;  // offsets in the features
    std::vector<int32_t> corners;
  };

  Index filter_rows() const { return shape_.taps() * shape_.channels; }

  void add_family(const Patch& patch, Index first, Index apart) {
    Family& family = families_.emplace_back(Family{patch});
    const Stretch& down = patch.down;
    const Stretch& across = patch.across;
    for (Index image = 0; image < chunk_; ++image) {
      for (Index row = 0; row < down.count; ++row) {
        for (Index column = first; column < across.count; column += apart) {
          const Index pixel = shape_.output().offset(down.source + row, across.target + column);
          const Index corner = shape_.input().offset(down.target + row * down.target_step,
                                                     across.source + column * across.source_step);
          family.pixels.push_back(static_cast<int32_t>(image * shape_.output().floats() + pixel));
          family.corners.push_back(static_cast<int32_t>(image * shape_.input().floats() + corner));
        }
      }
    }
  }

  void spread(const Family& family, Index images, const float* features, const float* transposed,
              float* image, float* scratch) const {
    const Patch& patch = family.patch;
    Contraction product{{.rows = std::ssize(family.pixels) / chunk_ * images,
                         .columns = patch.across.taps * shape_.channels,
                         .depth = shape_.features,
                         .a_rows = {family.pixels.data()},
                         .c_rows = {family.corners.data()},
                         .a_step = 1,
                         .b_step = filter_rows()}};
    product.grid.down = patch.taps(shape_.window, shape_.output(), shape_.channels).down;
    const float* run = transposed + patch.first_tap(shape_.window) * shape_.channels;
    multiply(loops_, product.at(features, run, image, {.addend = image}), scratch);
  }

  const Loops& loops_;
  ConvShape shape_;
  Index chunk_;
  std::vector<Family> families_;
};

}  // namespace

Method spread_runs(const Loops& loops, const ConvShape& shape) {
  return std::make_unique<SpreadRuns>(loops, shape);
}

}  // namespace redpoll::kernels
