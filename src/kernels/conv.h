// The three passes of a convolution, each as calls of the one product loop over tables of offsets.
#pragma once

#include "kernels/conv_geometry.h"

namespace redpoll::kernels {

/// Rows are output pixels, and the sum runs over the taps.
class ConvForward {
 public:
  ConvForward(const Loops& loops, const ConvShape& shape);

  Index scratch_floats() const { return geometry_.canvas_scratch(); }
  void operator()(const float* image, const float* filter, float* features, const Epilogue& epilogue,
                  float* scratch) const;

 private:
  ConvGeometry geometry_;
  std::vector<int32_t> corners_;
  std::vector<Block> runs_;
};

/// Each output pixel adds its share to the pixels that it saw. Unlike a convolution with the flipped filter,
/// this does no work on borders or between strides, and a whole filter row fills the vectors when channels
/// are few.
class ConvImageGradient {
 public:
  ConvImageGradient(const Loops& loops, const ConvShape& shape);

  Index scratch_floats() const {
    return geometry_.canvas_scratch() + geometry_.filter_rows() * geometry_.features;
  }
  void operator()(const float* features, const float* filter, float* image, float* scratch) const;

 private:
  /// Output pixels whose runs do not overlap, so that one tile may hold any of them.
  struct Family {
    std::vector<int32_t> pixels;  // offsets in the features
    std::vector<int32_t> corners;
  };

  void spread(const float* features, const float* transposed_filter, Index images, float* canvas) const;

  ConvGeometry geometry_;
  std::vector<Family> families_;
  std::vector<Block> runs_;
};

/// Rows are the filter's, and the sum runs over the output pixels.
class ConvFilterGradient {
 public:
  ConvFilterGradient(const Loops& loops, const ConvShape& shape);

  Index scratch_floats() const { return geometry_.canvas_scratch(); }
  void operator()(const float* image, const float* features, float* filter, float* scratch) const;

 private:
  void accumulate(const float* canvas, const float* features, Index images, float* filter) const;

  ConvGeometry geometry_;
  std::vector<int32_t> offsets_;  // of each filter row from a corner; of each corner if depthwise
  std::vector<Block> blocks_;     // the rows of a chunk's output; the taps if depthwise
  Index band_ = 1;                // output rows at a time
};

}  // namespace redpoll::kernels
