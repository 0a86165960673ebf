// Convolution with vectors along the pixels. A band of rows of the source is packed as planes (channels
// first) with a zero border, so that each tap reads one flat run of pixels. The results for the border's part
// of that run are computed and dropped.
#include <limits>

#include "engine/kernels/conv/methods.h"
#include "engine/kernels/products/gemm.h"

namespace redpoll::kernels {
namespace {

// A band's planes stay in the L2 cache, but it has enough rows to outweigh its border.
constexpr Index kBandFloats = 24 * 1024;
constexpr Index kMinBandRows = 8;
constexpr double kMaxPlaneFloats = 1 << 22;
// In multiply-adds: moving one float between pixels and planes, and starting on one row of pixels.
constexpr double kMoveCost = 0.75;
constexpr double kRowCost = 60;

// The image gradient is the forward pass of the flipped filter.
Slide slide_of(const Slide& slide, bool backwards) {
  if (!backwards) return slide;
  return {.input = slide.output,
          .output = slide.input,
          .kernel = slide.kernel,
          .dilation = slide.dilation,
          .padding = (slide.kernel - 1) * slide.dilation - slide.padding};
}

// A stride cuts each axis into phases, which lie apart: those of the rows within a plane, and those of the
// columns as further planes.
struct Planes : GatherShape {
  Planes(const ConvShape& shape, ConvPass pass)
      : GatherShape(shape, pass),
        down(slide_of(window.height, is_backwards())),
        across(slide_of(window.width, is_backwards())),
        width(across.output + (across.kernel - 1) * across.dilation / across.stride),
        count(across.stride * source().channels) {
    band = even_block(down.output, std::max<Index>(kMinBandRows, kBandFloats / width / count / down.stride));
    height = band + (down.kernel - 1) * down.dilation / down.stride;
  }

  Index pixels() const { return down.stride * height * width; }
  Index floats() const { return round_up(count * pixels(), kLineFloats); }
  /// The run of pixels that covers some rows of the target.
  Index run(Index rows) const { return (rows - 1) * width + across.output; }

  Index offset_of(Index row, Index column) const {
    const Index y = row * down.dilation;
    const Index x = column * across.dilation;
    return x % across.stride * source().channels * pixels() +
           (y % down.stride * height + y / down.stride) * width + x / across.stride;
  }

  Slide down;
  Slide across;
  Index width;
  Index count;
  Index band;  // rows of the target
  Index height;
};

class Planar final : public Convolution {
 public:
  Planar(const Loops& loops, ConvPass pass, const ConvShape& shape)
      : loops_(loops),
        p_(shape, pass),
        makes_filter_(pass == ConvPass::kFilterGradient),
        bands_(p_.images * ceil_div(p_.down.output, p_.band)),
        pitch_(round_up(p_.run(p_.band), kLineFloats)) {
    for (Index tap = 0; tap < p_.taps(); ++tap) {
      const Index seen = p_.offset_of(tap / p_.across.kernel, tap % p_.across.kernel);
      const Index weights = (p_.is_backwards() ? p_.taps() - 1 - tap : tap) * p_.tap_floats();
      if (!sums_along_rows() || tap % p_.across.kernel == 0)
        taps_.push_back({static_cast<int32_t>(weights), static_cast<int32_t>(seen)});
      for (Index c = 0; c < p_.depth() && makes_filter_; ++c)
        filter_rows_.push_back(static_cast<int32_t>(seen + c * p_.pixels()));
    }
    if (makes_filter_) sums_ = {loops, p_.filter_floats(), bands_, p_.cost()};
  }

  Scratch scratch() const override {
    const Index packing = makes_filter_ || p_.columns() < kMinPackedRows
                              ? 0
                              : packing_floats(loops_, p_.taps() * p_.depth(), pitch_);
    return sums_.scratch({.per_thread = 2 * p_.floats() + target_floats() + packing});
  }

  void run(const float* first, const float* second, float* result, const Epilogue& epilogue,
           const KernelContext& context) const override {
    if (makes_filter_) {
      return sums_(context, context.shared(), result, [&](const Share& share, float* sums) {
        for_each_band(share, first, [&](const Band& band) { add_filter_gradient(band, second, sums); });
      });
    }
    context.split(p_.cost(), [&](const Share& share) {
      for_each_band(share, first, [&](const Band& band) { convolve(band, second, result, epilogue); });
    });
  }

 private:
  struct Band {
    Index start;  // in the target
    Index rows;
    const float* source;  // these two as planes
    float* target;
  };

  // With one channel, the innermost loop would have a single iteration, so it runs over a row of taps
  // instead.
  bool sums_along_rows() const { return p_.depth() == 1 && p_.across.stride == 1; }
  Index target_floats() const { return p_.target().channels * pitch_; }

  template <class Visitor>
  void for_each_band(const Share& share, const float* source, Visitor visit) const {
    float* framed = share.scratch;
    float* planes = p_.count > 1 ? framed + p_.floats() : framed;
    float* target = framed + 2 * p_.floats();
    std::fill_n(framed, p_.floats(), 0.0F);
    if (makes_filter_) std::fill_n(target, target_floats(), 0.0F);
    const Range bands = share.of(bands_);
    for (Index band = bands.first; band < bands.end; ++band) {
      const Index image = band / (bands_ / p_.images);
      const Index row = band % (bands_ / p_.images) * p_.band;
      frame(source + image * p_.source().floats(), row, framed);
      if (p_.count > 1) loops_.copy(framed, {p_.count, p_.pixels(), {1, p_.count}}, planes, {p_.pixels(), 1});
      visit(Band{image * p_.target().floats() + p_.target().offset(row, 0),
                 std::min<Index>(p_.band, p_.down.output - row), planes, target});
    }
  }

  // Copies a band's rows inside a zero border, still with channels last. The border at the sides is zero
  // already.
  void frame(const float* image, Index first_row, float* framed) const {
    const ImageShape source = p_.source();
    const Index line = p_.width * p_.count;
    const Range columns =
        Range{0, source.width}.within({-p_.across.padding, p_.width * p_.across.stride - p_.across.padding});
    for (Index phase = 0; phase < p_.down.stride && !columns.empty(); ++phase) {
      float* lines = framed + phase * p_.height * line;
      const Index top = first_row * p_.down.stride + phase - p_.down.padding;
      const auto lines_above = [&](Index row) {
        return std::min(ceil_div(std::max<Index>(row - top, 0), p_.down.stride), p_.height);
      };
      const Range inside{lines_above(0), lines_above(source.height)};
      std::fill(lines, lines + inside.first * line, 0.0F);
      std::fill(lines + inside.end * line, lines + p_.height * line, 0.0F);
      if (inside.empty()) continue;
      loops_.copy(image + source.offset(top + inside.first * p_.down.stride, columns.first),
                  {inside.size(), columns.size() * source.channels, {source.offset(p_.down.stride, 0), 1}},
                  lines + inside.first * line + (columns.first + p_.across.padding) * source.channels,
                  {line, 1});
    }
  }

  void convolve(const Band& band, const float* filter, float* result, Epilogue epilogue) const {
    const ImageShape target = p_.target();
    const Strided strides = p_.filter_strides();
    const Index run = round_up(p_.run(band.rows), loops_.lanes);
    const bool has_bias = epilogue.bias != nullptr;
    if (has_bias) loops_.copy(epilogue.bias, {target.channels, run, {1, 0}}, band.target, {pitch_, 1});
    Gemm product{{.rows = p_.columns(),
                  .columns = run,
                  .depth = p_.depth(),
                  .a_rows = {nullptr, strides.column},
                  .c_rows = {nullptr, pitch_},
                  .a_step = strides.row,
                  .b_step = p_.pixels(),
                  .blocks = taps_.data(),
                  .block_count = std::ssize(taps_)}};
    if (sums_along_rows()) {
      product.product.depth = p_.across.kernel;
      product.product.a_step = p_.is_backwards() ? -p_.tap_floats() : p_.tap_floats();
      product.product.b_step = p_.across.dilation;
    }
    for (Index group = 0; group < p_.groups; ++group) {
      float* sums = band.target + group * p_.columns() * pitch_;
      multiply(
          loops_,
          product.at(filter + group * p_.group_features(), band.source + group * p_.depth() * p_.pixels(),
                     sums, {.addend = has_bias ? sums : nullptr}),
          band.target + target_floats());
    }
    for (Index row = 0; row < band.rows; ++row) {
      loops_.copy(band.target + row * p_.width, {target.width, target.channels, {1, pitch_}},
                  result + band.start + target.offset(row, 0), {target.channels, 1});
    }
    epilogue.bias = nullptr;
    loops_.finish(advanced(epilogue, band.start, 0), result + band.start, band.rows * target.width,
                  target.channels, target.channels);
  }

  void add_filter_gradient(const Band& band, const float* features, float* filter) const {
    const ImageShape target = p_.target();
    for (Index row = 0; row < band.rows; ++row) {
      loops_.copy(features + band.start + target.offset(row, 0),
                  {target.channels, target.width, {1, target.channels}}, band.target + row * p_.width,
                  {pitch_, 1});
    }
    const Gemm product{.product = {.rows = std::ssize(filter_rows_),
                                   .columns = p_.columns(),
                                   .depth = p_.run(band.rows),
                                   .a_rows = {filter_rows_.data()},
                                   .c_rows = {nullptr, p_.features},
                                   .a_step = 1,
                                   .b_step = 1},
                       .b_column = pitch_,
                       .by_dots = true};
    for (Index group = 0; group < p_.groups; ++group) {
      float* sums = filter + group * p_.columns();
      multiply(loops_,
               product.at(band.source + group * p_.depth() * p_.pixels(),
                          band.target + group * p_.columns() * pitch_, sums, {.addend = sums}),
               nullptr);
    }
  }

  const Loops& loops_;
  Planes p_;
  bool makes_filter_;
  Index bands_;
  Index pitch_;  // of the target's planes
  std::vector<Block> taps_;
  std::vector<int32_t> filter_rows_;  // in the planes
  PartialSums sums_;
};

}  // namespace

Method planar(const Loops& loops, ConvPass pass, const ConvShape& shape) {
  return std::make_unique<Planar>(loops, pass, shape);
}

double planar_cost(const Loops& loops, ConvPass pass, const ConvShape& shape) {
  constexpr double kNever = std::numeric_limits<double>::infinity();
  const auto real = [](Index number) { return static_cast<double>(number); };
  const Planes p(shape, pass);
  if (p.is_backwards() && (shape.window.height.stride > 1 || shape.window.width.stride > 1)) return kNever;
  const double source = real(p.count) * real(p.down.stride) * real(p.height) * real(p.width);
  if (p.columns() >= loops.lanes || source > kMaxPlaneFloats) return kNever;
  const double vectors = real(ceil_div(p.run(p.band), loops.lanes));
  // Loads at any offset often take two lines, and a tile of few rows is bound by them.
  const double rows = std::max(1.1 * real(p.columns()), 2.5);
  const double moves =
      (p.count > 1 ? source : 0) + real(p.band * p.across.output * std::max<Index>(p.target().channels, 4));
  return real(ceil_div(p.down.output, p.band)) * (vectors * rows * real(p.taps() * p.source().channels) +
                                                  kMoveCost * moves + kRowCost * real(p.band));
}

}  // namespace redpoll::kernels
