// What the passes of a convolution share: sizes, the zero border, and tables of offsets.
#pragma once

#include <vector>

#include "kernels/operand.h"

namespace redpoll::kernels {

/// Images are [N, H, W, channels], filters [KH, KW, channels / groups, features].
struct ConvShape {
  Window window;
  Index images = 1;
  Index channels = 1;
  Index features = 1;
  Index groups = 1;
};

/// A pass works on a few images at a time, a chunk. Where the window overhangs the image, the chunk is copied
/// onto a canvas with a zero border, so that no inner loop tests for edges.
struct ConvGeometry : ConvShape {
  ConvGeometry(const Loops& kernel_loops, const ConvShape& shape);

  bool is_depthwise() const { return groups > 1 && groups == channels && groups == features; }
  Index group_channels() const { return channels / groups; }
  Index group_features() const { return features / groups; }
  Index filter_rows() const { return window.height.kernel * window.width.kernel * group_channels(); }
  Index output_pixels() const { return window.height.output * window.width.output; }
  Index image_floats() const { return window.height.input * window.width.input * channels; }
  Index canvas_floats() const { return canvas_height * canvas_width * channels; }
  /// The scratch that a chunk's canvas takes.
  Index canvas_scratch() const;

  /// Where the window of an output pixel starts on the canvas.
  int32_t corner(Index image, Index row, Index column) const;
  /// The same for each output pixel of a chunk, in order.
  std::vector<int32_t> corners() const;
  /// For each run of taps, its offset from a corner and in the filter. A run is `run_length()` floats of one
  /// group's channels: a filter row where its pixels are adjacent, else one pixel.
  std::vector<Block> runs() const;
  Index run_length() const;

  /// Calls `visit(first, count)` for each chunk of images.
  template <class Visitor>
  void for_each_chunk(Visitor visit) const {
    for (Index first = 0; first < images; first += chunk) visit(first, std::min(chunk, images - first));
  }

  void clear_canvas(float* canvas) const;
  /// The images on a canvas whose border is clear already, or the images themselves if they need none.
  const float* framed(const float* images_start, Index count, float* canvas) const;
  void crop(const float* canvas, Index count, float* images_start) const;

  const Loops* loops;
  Index canvas_height;
  Index canvas_width;
  bool has_border;
  Index chunk;
};

}  // namespace redpoll::kernels
