// The image gradient for few channels. It gathers down the image, but scatters across it: each output pixel
// adds to the run of pixels that it read. So a whole filter row fills the vectors.
#include "engine/kernels/conv/methods.h"
#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {
namespace {

// A chunk's gradient is read and written once for each tap of a row, so it should stay near the first-level
// cache.
constexpr Index kScatterChunkFloats = 20 * 1024;

class ScatterRuns final : public Convolution {
 public:
  ScatterRuns(const Loops& loops, const ConvShape& shape)
      : loops_(loops),
        shape_(shape),
        chunk_(std::clamp<Index>(kScatterChunkFloats / (shape.input().floats() + shape.output().floats()), 1,
                                 shape.images)) {
    const std::vector<Segment> columns =
        segments_of(shape.window.width, Direction::kForwards, Cut::kByTarget);
    for (const Segment& down : segments_of(shape.window.height, Direction::kBackwards, Cut::kByTarget)) {
      for (const Segment& across : columns) {
        const Index apart = down.taps > 0 ? ceil_div(across.taps, shape.window.width.stride) : 0;
        for (Index first = 0; first < std::min(apart, across.count); ++first)
          add_group({down, across}, first, apart);
      }
    }
  }

  Scratch scratch() const override {
    return {shape_.filter_floats(),
            packing_floats(loops_, shape_.window.height.kernel * shape_.features, filter_rows())};
  }

  void run(const float* features, const float* filter, float* image, const Epilogue& epilogue,
           const KernelContext& context) const override {
    const ImageShape input = shape_.input();
    float* transposed = context.shared();  // [features, filter rows]
    loops_.copy(filter, {shape_.features, filter_rows(), {1, shape_.features}}, transposed,
                {filter_rows(), 1});
    context.split(shape_.cost(), [&](const Share& share) {
      const Range images = share.of(shape_.images);
      for (Index first = images.first; first < images.end; first += chunk_) {
        const Index count = std::min(chunk_, images.end - first);
        const Index start = first * input.floats();
        std::fill_n(image + start, count * input.floats(), 0.0F);
        for (const PixelGroup& group : groups_)
          scatter(group, count, features + first * shape_.output().floats(), transposed, image + start,
                  share.scratch);
        loops_.finish(advanced(epilogue, start, 0), image + start, count * input.pixels(), input.channels,
                      input.channels);
      }
    });
  }

 private:
  // Pixels of a patch whose runs do not overlap, so that one tile may hold any of them.
  struct PixelGroup {
    Patch patch;
    std::vector<int32_t> pixels;  // offsets in the features
    std::vector<int32_t> corners;
  };

  Index filter_rows() const { return shape_.taps() * shape_.channels; }

  void add_group(const Patch& patch, Index first, Index apart) {
    PixelGroup& group = groups_.emplace_back(PixelGroup{patch});
    const Segment& down = patch.down;
    const Segment& across = patch.across;
    for (Index image = 0; image < chunk_; ++image) {
      for (Index row = 0; row < down.count; ++row) {
        for (Index column = first; column < across.count; column += apart) {
          const Index pixel = shape_.output().offset(down.source + row, across.target + column);
          const Index corner = shape_.input().offset(down.target + row * down.target_step,
                                                     across.source + column * across.source_step);
          group.pixels.push_back(static_cast<int32_t>(image * shape_.output().floats() + pixel));
          group.corners.push_back(static_cast<int32_t>(image * shape_.input().floats() + corner));
        }
      }
    }
  }

  void scatter(const PixelGroup& group, Index images, const float* features, const float* transposed,
               float* image, float* scratch) const {
    const Patch& patch = group.patch;
    Gemm product{{.rows = std::ssize(group.pixels) / chunk_ * images,
                  .columns = patch.across.taps * shape_.channels,
                  .depth = shape_.features,
                  .a_rows = {group.pixels.data()},
                  .c_rows = {group.corners.data()},
                  .a_step = 1,
                  .b_step = filter_rows()}};
    product.grid.down = patch.taps(shape_.window, shape_.output(), shape_.channels).down;
    const float* run = transposed + patch.first_tap(shape_.window) * shape_.channels;
    multiply(loops_, product.at(features, run, image, {.addend = image}), scratch);
  }

  const Loops& loops_;
  ConvShape shape_;
  Index chunk_;
  std::vector<PixelGroup> groups_;
};

}  // namespace

Method scatter_runs(const Loops& loops, const ConvShape& shape) {
  return std::make_unique<ScatterRuns>(loops, shape);
}

}  // namespace redpoll::kernels
