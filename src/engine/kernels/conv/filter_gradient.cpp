// The filter gradient as matrix products whose rows are the filter's, and whose sum runs over the output
// pixels.
#include "engine/compile/plan.h"
#include "engine/kernels/conv/methods.h"
#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {
namespace {

// The sum goes a band of pixels at a time. Every tile reads the same band, which should stay in the L1 cache
// but be deep enough to pay for loading and storing the tile.
constexpr Index kGradientBandFloats = 6 * 1024;
constexpr Index kMinBandPixels = 96;
// With this many channels the features are packed, and a band is as deep as a slab.
constexpr Index kPackedChannels = 64;
constexpr Index kPackedBandPixels = 288;

class FilterGradient final : public Convolution {
 public:
  FilterGradient(const Loops& loops, const ConvShape& shape, Cut cut)
      : loops_(loops), shape_(shape), cut_(cut) {
    for_each_patch(shape.window, Direction::kForwards, cut, [&](const Patch& patch) { add_piece(patch); });
    const ImageShape output = shape.output();
    Index pixels = std::max<Index>(
        kMinBandPixels, kGradientBandFloats / (shape.channels * shape.window.width.stride + shape.features));
    if (shape.group_channels() >= kPackedChannels) pixels = kPackedBandPixels;
    if (shape.images * output.pixels() <= compile::kMaxUpdateDepth) pixels = compile::kMaxUpdateDepth;
    band_images_ = even_block(shape.images, std::max<Index>(pixels / output.pixels(), 1));
    band_rows_ = even_block(output.height, std::max<Index>(pixels / output.width, 1));
    bands_ = ceil_div(shape.images, band_images_) * ceil_div(output.height, band_rows_);
    for (const Piece& piece : pieces_) {
      const Index rows = std::min(band_rows_, piece.patch.down.count);
      transposed_floats_ =
          std::max(transposed_floats_, product_of(piece, {band_images_}, rows).consider_transposing_a(loops));
    }
    sums_ = {loops, shape.filter_floats(), bands_, shape.cost()};
  }

  Scratch scratch() const override {
    return sums_.scratch({.per_thread = packing_floats(loops_, shape_.images * shape_.output().pixels(),
                                                       shape_.group_features()) +
                                        transposed_floats_});
  }

  void run(const float* image, const float* features, float* filter, const Epilogue& epilogue,
           const KernelContext& context) const override {
    const Index columns = shape_.group_features();
    if (sums_.parts() > 1 || cut_ == Cut::kByTarget) {
      return sums_(context, context.shared(), filter, [&](const Share& share, float* sums) {
        const Range bands = share.of(bands_);
        for (Index band = bands.first; band < bands.end; ++band)
          run_band(band, {0, columns}, image, features, sums, {.addend = sums}, share.scratch);
      });
    }
    // The first band writes every tap, so nothing needs clearing.
    context.split(shape_.cost(), [&](const Share& share) {
      for (Index band = 0; band < bands_; ++band)
        run_band(band, share.of(columns, kLineFloats), image, features, filter,
                 band == 0 ? epilogue : Epilogue{.addend = filter}, share.scratch);
    });
  }

 private:
  struct Piece {
    Patch patch;
    // For each filter row, if there are several taps: its offsets from the first tap's.
    std::vector<int32_t> in_image;
    std::vector<int32_t> in_filter;
  };

  void add_piece(const Patch& patch) {
    const BlockGrid taps = patch.taps(shape_.window, shape_.input(), shape_.tap_floats());
    const Index count = taps.down.count * taps.across.count;
    if (count == 0) return;
    Piece& piece = pieces_.emplace_back(Piece{patch});
    for (Index tap = 0; tap < count && count > 1; ++tap) {
      const Index row = tap / taps.across.count;
      const Index column = tap % taps.across.count;
      for (Index channel = 0; channel < shape_.group_channels(); ++channel) {
        piece.in_image.push_back(static_cast<int32_t>(row * taps.down.a + column * taps.across.a + channel));
        piece.in_filter.push_back(
            static_cast<int32_t>(row * taps.down.b + column * taps.across.b + channel * shape_.features));
      }
    }
  }

  void run_band(Index band, Range columns, const float* image, const float* features, float* filter,
                const Epilogue& epilogue, float* scratch) const {
    const ImageShape input = shape_.input();
    const ImageShape output = shape_.output();
    const Index bands_of_image = ceil_div(output.height, band_rows_);
    const Index first_image = band / bands_of_image * band_images_;
    const Index first_row = band % bands_of_image * band_rows_;
    const BlockRun images{std::min(band_images_, shape_.images - first_image), input.floats(),
                          output.floats()};
    for (const Piece& piece : pieces_) {
      const Segment& down = piece.patch.down;
      const Segment& across = piece.patch.across;
      Range rows =
          Range{0, down.count}.within({first_row - down.target, first_row + band_rows_ - down.target});
      if (rows.empty() || across.count == 0) {
        if (epilogue.addend != nullptr) continue;
        rows = {};
      }
      Gemm product = product_of(piece, images, rows.size());
      product.consider_transposing_a(loops_);
      const float* seen = image + first_image * images.a +
                          input.offset(down.source + rows.first * down.source_step, across.source);
      const float* made =
          features + first_image * images.b + output.offset(down.target + rows.first, across.target);
      for (Index group = 0; group < shape_.groups; ++group) {
        const Index column = group * shape_.group_features();
        const Index offset = piece.patch.first_tap(shape_.window) * shape_.tap_floats() + column;
        multiply(loops_,
                 product
                     .at(seen + group * shape_.group_channels(), made + column, filter + offset,
                         advanced(epilogue, offset, 0))
                     .only_columns(columns),
                 scratch);
      }
    }
  }

  Gemm product_of(const Piece& piece, const BlockRun& images, Index rows) const {
    const Patch& patch = piece.patch;
    BlockRun down{rows, shape_.input().offset(patch.down.source_step, 0), shape_.output().offset(1, 0)};
    BlockRun across{patch.across.count, patch.across.source_step * shape_.channels, shape_.features};
    BlockGrid blocks{images, down};
    // The innermost loop should be a long one.
    if (down.count > across.count) std::swap(blocks.across, across);
    if (images.count > across.count) std::swap(blocks.down, across);
    const bool has_tables = !piece.in_image.empty();
    return {{.rows = has_tables ? std::ssize(piece.in_image) : shape_.group_channels(),
             .columns = shape_.group_features(),
             .depth = across.count,
             .a_rows = {has_tables ? piece.in_image.data() : nullptr, 1},
             .c_rows = {has_tables ? piece.in_filter.data() : nullptr, shape_.features},
             .a_step = across.a,
             .b_step = across.b},
            1,
            blocks};
  }

  const Loops& loops_;
  ConvShape shape_;
  Cut cut_;
  std::vector<Piece> pieces_;
  Index band_images_;  // a band is a few images, or a few rows of one
  Index band_rows_;
  Index bands_;
  Index transposed_floats_ = 0;
  PartialSums sums_;
};

}  // namespace

Method filter_gradient(const Loops& loops, const ConvShape& shape, Cut cut) {
  return std::make_unique<FilterGradient>(loops, shape, cut);
}

}  // namespace redpoll::kernels
