#include "kernels/conv_geometry.h"

#include <algorithm>

namespace redpoll::kernels {
namespace {

// A chunk's canvas is read once per tap, so it should stay in the first-level cache where it can.
constexpr Index kChunkFloats = 8 * 1024;
// But a product wants enough rows to use each load of a large filter many times over.
constexpr Index kLeastChunkPixels = 96;

Index canvas_extent(const Slide& slide) {
  const Index reach = (slide.output - 1) * slide.stride + (slide.kernel - 1) * slide.dilation + 1;
  return std::max<Index>(reach, slide.padding + slide.input);
}

Index interior_offset(const ConvGeometry& geometry) {
  return (geometry.window.height.padding * geometry.canvas_width + geometry.window.width.padding) *
         geometry.channels;
}

}  // namespace

ConvGeometry::ConvGeometry(const Loops& kernel_loops, const ConvShape& shape)
    : ConvShape(shape),
      loops(&kernel_loops),
      canvas_height(canvas_extent(window.height)),
      canvas_width(canvas_extent(window.width)),
      has_border(canvas_height != window.height.input || canvas_width != window.width.input),
      chunk(std::max(kChunkFloats / canvas_floats(), kLeastChunkPixels / output_pixels())) {
  chunk = std::clamp<Index>(chunk, 1, std::min<Index>(images, kMaxElements / canvas_floats()));
}

Index ConvGeometry::canvas_scratch() const {
  return has_border ? round_up(chunk * canvas_floats(), kLineFloats) : 0;
}

int32_t ConvGeometry::corner(Index image, Index row, Index column) const {
  const Index pixel =
      (image * canvas_height + row * window.height.stride) * canvas_width + column * window.width.stride;
  return static_cast<int32_t>(pixel * channels);
}

std::vector<int32_t> ConvGeometry::corners() const {
  std::vector<int32_t> table;
  table.reserve(static_cast<size_t>(chunk * output_pixels()));
  for (Index image = 0; image < chunk; ++image) {
    for (Index row = 0; row < window.height.output; ++row) {
      for (Index column = 0; column < window.width.output; ++column)
        table.push_back(corner(image, row, column));
    }
  }
  return table;
}

Index ConvGeometry::run_length() const {
  return groups == 1 && window.width.dilation == 1 ? window.width.kernel * channels : group_channels();
}

std::vector<Block> ConvGeometry::runs() const {
  std::vector<Block> table;
  for (Index row = 0; row < window.height.kernel; ++row) {
    for (Index column = 0; column < window.width.kernel; column += run_length() / group_channels()) {
      const Index pixel = row * window.height.dilation * canvas_width + column * window.width.dilation;
      const Index filter_row = (row * window.width.kernel + column) * group_channels();
      table.push_back({static_cast<int32_t>(pixel * channels), static_cast<int32_t>(filter_row * features)});
    }
  }
  return table;
}

void ConvGeometry::clear_canvas(float* canvas) const { std::fill_n(canvas, canvas_scratch(), 0.0F); }

const float* ConvGeometry::framed(const float* images_start, Index count, float* canvas) const {
  if (!has_border) return images_start;
  const Index row = window.width.input * channels;
  for (Index image = 0; image < count; ++image) {
    loops->copy(images_start + image * image_floats(), {window.height.input, row, {row, 1}},
                canvas + image * canvas_floats() + interior_offset(*this), {canvas_width * channels, 1});
  }
  return canvas;
}

void ConvGeometry::crop(const float* canvas, Index count, float* images_start) const {
  const Index row = window.width.input * channels;
  for (Index image = 0; image < count; ++image) {
    loops->copy(canvas + image * canvas_floats() + interior_offset(*this),
                {window.height.input, row, {canvas_width * channels, 1}},
                images_start + image * image_floats(), {row, 1});
  }
}

}  // namespace redpoll::kernels
