// The three passes of a convolution. Each has several methods, which differ in the axis that fills the
// vectors.
#pragma once

#include <memory>

#include "engine/graph/primitives/products.h"
#include "engine/kernels/conv/patches.h"

namespace redpoll::kernels {

using graph::ConvPass;

/// Images are [N, H, W, channels], filters [KH, KW, channels / groups, features].
struct ConvShape {
  Window window;
  Index images = 1;
  Index channels = 1;
  Index features = 1;
  Index groups = 1;

  bool is_depthwise() const { return groups > 1 && groups == channels && groups == features; }
  Index group_channels() const { return channels / groups; }
  Index group_features() const { return features / groups; }
  Index taps() const { return window.height.kernel * window.width.kernel; }
  Index tap_floats() const { return group_channels() * features; }
  Index filter_floats() const { return taps() * tap_floats(); }
  Picture input() const { return {window.height.input, window.width.input, channels}; }
  Picture output() const { return {window.height.output, window.width.output, features}; }
  /// Whether the taps of a filter row see adjacent floats, and so can be taken as one.
  bool has_runs() const { return groups == 1 && window.width.dilation == 1; }
  Index cost() const;
};

class Convolution {
 public:
  /// The method that suits the shape. With `steps`, a filter gradient's epilogue will have a stepper.
  static std::unique_ptr<Convolution> create(const Loops& loops, ConvPass pass, const ConvShape& shape,
                                             bool steps = false);
  virtual ~Convolution() = default;

  virtual Scratch scratch() const = 0;
  /// The operands are in the order of graph::ConvPass.
  virtual void run(const float* first, const float* second, float* result, const Epilogue& epilogue,
                   const Crew& crew) const = 0;
};

}  // namespace redpoll::kernels
