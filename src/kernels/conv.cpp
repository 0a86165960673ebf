#include "kernels/conv.h"

#include <algorithm>

#include "kernels/slabs.h"

namespace redpoll::kernels {
namespace {

// Every tile of the filter gradient sweeps the same band of pixels, which should stay in the first-level
// cache but be deep enough to pay for loading and storing the tile.
constexpr Index kBandFloats = 6 * 1024;
constexpr Index kLeastBandPixels = 96;

Depthwise depthwise_of(const ConvGeometry& geometry, const std::vector<int32_t>& corners,
                       const std::vector<Block>& taps, Index images) {
  return {corners.data(), images * geometry.output_pixels(), taps.data(), std::ssize(taps),
          geometry.channels};
}

void multiply(const ConvGeometry& geometry, const Product& product) {
  for_each_slab(product, geometry.loops->product);
}

}  // namespace

ConvForward::ConvForward(const Loops& loops, const ConvShape& shape)
    : geometry_(loops, shape), corners_(geometry_.corners()), runs_(geometry_.runs()) {}

void ConvForward::operator()(const float* image, const float* filter, float* features,
                             const Epilogue& epilogue, float* scratch) const {
  const ConvGeometry& g = geometry_;
  g.clear_canvas(scratch);
  g.for_each_chunk([&](Index first, Index images) {
    const float* canvas = g.framed(image + first * g.image_floats(), images, scratch);
    const Index start = first * g.output_pixels() * g.features;
    if (g.is_depthwise()) {
      g.loops->depthwise(depthwise_of(g, corners_, runs_, images), canvas, filter, features + start,
                         advanced(epilogue, start, 0));
      return;
    }
    for (Index group = 0; group < g.groups; ++group) {
      const Index column = group * g.group_features();
      multiply(g, {.a = canvas + group * g.group_channels(),
                   .b = filter + column,
                   .c = features + start + column,
                   .rows = images * g.output_pixels(),
                   .columns = g.group_features(),
                   .depth = g.run_length(),
                   .a_rows = {corners_.data()},
                   .c_rows = {nullptr, g.features},
                   .a_step = 1,
                   .b_step = g.features,
                   .blocks = runs_.data(),
                   .block_count = std::ssize(runs_),
                   .epilogue = advanced(epilogue, start + column, column)});
    }
  });
}

ConvImageGradient::ConvImageGradient(const Loops& loops, const ConvShape& shape)
    : geometry_(loops, shape), runs_(geometry_.runs()) {
  const ConvGeometry& g = geometry_;
  const Slide& width = g.window.width;
  const Index run_pixels = g.run_length() / g.group_channels();
  families_.resize(
      static_cast<size_t>(std::min<Index>((run_pixels + width.stride - 1) / width.stride, width.output)));
  const std::vector<int32_t> corners = g.corners();
  for (Index pixel = 0; pixel < std::ssize(corners); ++pixel) {
    Family& family = families_[pixel % width.output % std::ssize(families_)];
    family.pixels.push_back(static_cast<int32_t>(pixel * g.features));
    family.corners.push_back(corners[pixel]);
  }
}

void ConvImageGradient::operator()(const float* features, const float* filter, float* image,
                                   float* scratch) const {
  const ConvGeometry& g = geometry_;
  float* transposed = scratch + g.canvas_scratch();  // [features, filter rows]
  if (!g.is_depthwise())
    g.loops->copy(filter, {g.features, g.filter_rows(), {1, g.features}}, transposed, {g.filter_rows(), 1});
  g.for_each_chunk([&](Index first, Index images) {
    const float* source = features + first * g.output_pixels() * g.features;
    float* target = image + first * g.image_floats();
    float* canvas = g.has_border ? scratch : target;
    std::fill_n(canvas, images * g.canvas_floats(), 0.0F);
    if (g.is_depthwise()) {
      g.loops->depthwise_image_gradient(depthwise_of(g, families_[0].corners, runs_, images), source, filter,
                                        canvas);
    } else {
      spread(source, transposed, images, canvas);
    }
    if (g.has_border) g.crop(canvas, images, target);
  });
}

void ConvImageGradient::spread(const float* features, const float* transposed_filter, Index images,
                               float* canvas) const {
  const ConvGeometry& g = geometry_;
  for (Index group = 0; group < g.groups; ++group) {
    const Index feature = group * g.group_features();
    for (const Block& run : runs_) {
      float* target = canvas + run.a + group * g.group_channels();
      for (const Family& family : families_) {
        multiply(g, {.a = features + feature,
                     .b = transposed_filter + feature * g.filter_rows() + run.b / g.features,
                     .c = target,
                     .rows = std::ssize(family.pixels) / g.chunk * images,
                     .columns = g.run_length(),
                     .depth = g.group_features(),
                     .a_rows = {family.pixels.data()},
                     .c_rows = {family.corners.data()},
                     .a_step = 1,
                     .b_step = g.filter_rows(),
                     .blocks = &kWholeDepth,
                     .block_count = 1,
                     .epilogue = {.addend = target}});
      }
    }
  }
}

ConvFilterGradient::ConvFilterGradient(const Loops& loops, const ConvShape& shape) : geometry_(loops, shape) {
  const ConvGeometry& g = geometry_;
  if (g.is_depthwise()) {
    offsets_ = g.corners();
    blocks_ = g.runs();
    return;
  }
  for (const Block& run : g.runs()) {
    for (int32_t i = 0; i < g.run_length(); ++i) offsets_.push_back(run.a + i);
  }
  const Index width = g.window.width.output;
  for (Index image = 0; image < g.chunk; ++image) {
    for (Index row = 0; row < g.window.height.output; ++row) {
      blocks_.push_back(
          {g.corner(image, row, 0), static_cast<int32_t>(std::ssize(blocks_) * width * g.features)});
    }
  }
  const Index pixels =
      std::max(kLeastBandPixels, kBandFloats / (g.channels * g.window.width.stride + g.features));
  const Index bands = std::max<Index>(std::ssize(blocks_) * width / pixels, 1);
  band_ = (std::ssize(blocks_) + bands - 1) / bands;
}

void ConvFilterGradient::operator()(const float* image, const float* features, float* filter,
                                    float* scratch) const {
  const ConvGeometry& g = geometry_;
  g.clear_canvas(scratch);
  std::fill_n(filter, g.filter_rows() * g.features, 0.0F);
  g.for_each_chunk([&](Index first, Index images) {
    const float* canvas = g.framed(image + first * g.image_floats(), images, scratch);
    const float* source = features + first * g.output_pixels() * g.features;
    if (g.is_depthwise()) {
      g.loops->depthwise_filter_gradient(depthwise_of(g, offsets_, blocks_, images), canvas, source, filter);
    } else {
      accumulate(canvas, source, images, filter);
    }
  });
}

void ConvFilterGradient::accumulate(const float* canvas, const float* features, Index images,
                                    float* filter) const {
  const ConvGeometry& g = geometry_;
  const Index rows = images * g.window.height.output;
  for (Index row = 0; row < rows; row += band_) {
    for (Index group = 0; group < g.groups; ++group) {
      const Index column = group * g.group_features();
      multiply(g, {.a = canvas + group * g.group_channels(),
                   .b = features + column,
                   .c = filter + column,
                   .rows = g.filter_rows(),
                   .columns = g.group_features(),
                   .depth = g.window.width.output,
                   .a_rows = {offsets_.data()},
                   .c_rows = {nullptr, g.features},
                   .a_step = g.window.width.stride * g.channels,
                   .b_step = g.features,
                   .blocks = blocks_.data() + row,
                   .block_count = std::min(band_, rows - row),
                   .epilogue = {.addend = filter + column}});
    }
  }
}

}  // namespace redpoll::kernels
