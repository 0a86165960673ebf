// The gradients of a convolution that a max pool follows. Of its features' gradient, only what won a window
// of the pool is not zero, so these take the pool's own gradient and places, and skip the rest.
#pragma once

#include "engine/kernels/conv/conv.h"

namespace redpoll::kernels {

/// The convolution has one group and no dilation. The pool has no padding or dilation, and for the image
/// gradient its windows do not overlap.
class WinnersGradient {
 public:
  WinnersGradient(const Loops& loops, ConvPass pass, const ConvShape& shape, const Window& pool);

  Scratch scratch() const;
  /// The operands are in the order of graph::ConvPass, with the pooled gradient for the features.
  void operator()(const float* first, const float* second, const float* places, float* result,
                  const Epilogue& epilogue, const Crew& crew) const;

 private:
  // Some features of a few rows of one pooled image.
  struct Band {
    const float* values;
    const float* places;
    Range rows;
    Range features;
  };
  // A thread's scratch.
  struct Room {
    Pick* picks;
    SparseRow* rows;
    float* padded;
  };

  void make_filter(const float* images, const float* values, const float* places, float* filter, float* sums,
                   const Share& share) const;
  void make_image(const float* values, const float* places, const float* transposed, const Room& room) const;
  void list_by_feature(const Band& band, const Room& room) const;
  Index list_by_pixel(const Band& band, const Room& room) const;

  Room room_in(float* scratch) const;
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
  Picture pooled_;
  Picture padded_;   // the image, with all that any tap sees
  Index run_pitch_;  // the filter is kept as [features, KH, runs of KW x channels], in whole vectors
  Index feature_pitch_;
  Index band_rows_;
  Index band_features_;
  std::vector<Block> vectors_;    // of one feature's filter, in the source and in the target
  std::vector<int32_t> corners_;  // where each output pixel's first tap is in the padded image
};

}  // namespace redpoll::kernels
