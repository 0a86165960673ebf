// The gradients of a convolution that a max pool follows. The gradient of its features is zero except at each
// window's argmax. So these take the pool's own gradient and its argmax indices, and compute sparse products.
#pragma once

#include "engine/kernels/conv/conv.h"

namespace redpoll::kernels {

/// The convolution has one group and no dilation. The pool has no padding or dilation, and for the image
/// gradient its windows do not overlap.
class PooledConvGradient {
 public:
  PooledConvGradient(const Loops& loops, ConvPass pass, const ConvShape& shape, const Window& pool);

  Scratch scratch() const;
  /// The operands are in the order of graph::ConvPass, with the pooled gradient for the features.
  void operator()(const float* first, const float* second, const float* argmax, float* result,
                  const Epilogue& epilogue, const KernelContext& context) const;

 private:
  // Some features of a few rows of one pooled image.
  struct Band {
    const float* values;
    const float* argmax;
    Range rows;
    Range features;
  };
  // The parts of a thread's scratch.
  struct Buffers {
    SparseEntry* entries;
    SparseRow* rows;
    float* padded;
  };

  void make_filter(const float* images, const float* values, const float* argmax, float* filter, float* sums,
                   const Share& share) const;
  void make_image(const float* values, const float* argmax, const float* transposed,
                  const Buffers& buffers) const;
  void list_by_feature(const Band& band, const Buffers& buffers) const;
  Index list_by_pixel(const Band& band, const Buffers& buffers) const;

  Buffers buffers_in(float* scratch) const;
  Index run_floats() const { return shape_.window.width.kernel * shape_.channels; }
  Index list_pitch() const;
  Index list_count() const;
  Index image_start() const {
    return padded_.offset(shape_.window.height.padding, shape_.window.width.padding);
  }

  const Loops* loops_;
  bool makes_filter_;
  ConvShape shape_;
  Slide pool_down_;
  ImageShape pooled_;
  ImageShape padded_;  // the image with the padding that its taps read
  Index run_pitch_;    // the filter is kept as [features, KH, runs of KW x channels], in whole vectors
  Index feature_pitch_;
  Index band_rows_;
  Index band_features_;
  std::vector<Block> vectors_;    // of one feature's filter, in the source and in the target
  std::vector<int32_t> corners_;  // where each output pixel's first tap is in the padded image
};

}  // namespace redpoll::kernels
