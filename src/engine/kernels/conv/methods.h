// The methods of convolution. conv.cpp chooses among them.
#pragma once

#include "engine/kernels/conv/conv.h"

namespace redpoll::kernels {

using Method = std::unique_ptr<Convolution>;

/// The forward pass or the image gradient, seen alike: each pixel of a target is gathered from pixels of a
/// source.
struct GatherShape : ConvShape {
  GatherShape(const ConvShape& shape, ConvPass pass)
      : ConvShape(shape),
        direction(pass == ConvPass::kImageGradient ? Direction::kBackwards : Direction::kForwards) {}

  bool is_backwards() const { return direction == Direction::kBackwards; }
  ImageShape source() const { return is_backwards() ? output() : input(); }
  ImageShape target() const { return is_backwards() ? input() : output(); }
  /// Of one group.
  Index depth() const { return source().channels / groups; }
  Index columns() const { return target().channels / groups; }
  /// The filter's strides along those two.
  Strided filter_strides() const { return is_backwards() ? Strided{1, features} : Strided{features, 1}; }
  Patches patches(Cut cut) const { return {window, direction, cut, images, source(), target()}; }

  Direction direction;
};

/// Vectors along the target's channels. Cut by target, each pixel is summed over all its taps in registers.
/// Cut by tap, each tap is one matrix product, which is added to the target.
Method gather(const Loops& loops, const GatherShape& shape, Cut cut);
/// The image gradient with vectors along a filter row, for few channels. It needs `has_runs()`.
Method scatter_runs(const Loops& loops, const ConvShape& shape);

/// The filter gradient with vectors along the features. Cut by tap, the rows of a tile are the channels of
/// one tap; cut by target, those of all the taps of a patch.
Method filter_gradient(const Loops& loops, const ConvShape& shape, Cut cut);

/// Vectors along the channels, each with its own filter.
Method depthwise(const Loops& loops, ConvPass pass, const ConvShape& shape);

/// Vectors along the pixels, for few features. The image gradient needs strides of 1.
Method planar(const Loops& loops, ConvPass pass, const ConvShape& shape);
/// In vector multiply-adds for each image; infinite where the method does not apply.
double planar_cost(const Loops& loops, ConvPass pass, const ConvShape& shape);

}  // namespace redpoll::kernels
