// The three passes of a convolution. Each has several algorithms (methods.h), which differ in the axis that
// fills the vectors. "Channels" are the input's, "features" the output's, and a "tap" is one position of the
// filter.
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
  ImageShape input() const { return {window.height.input, window.width.input, channels}; }
  ImageShape output() const { return {window.height.output, window.width.output, features}; }
  /// Whether the taps of a filter row read adjacent floats, and so can be taken as one run.
  bool has_runs() const { return groups == 1 && window.width.dilation == 1; }
  Index cost() const;
};

class Convolution {
 public:
  /// The method that suits the shape. With `updates`, a filter gradient's epilogue will have an optimiser.
  static std::unique_ptr<Convolution> create(const Loops& loops, ConvPass pass, const ConvShape& shape,
                                             bool updates = false);
  virtual ~Convolution() = default;

  virtual Scratch scratch() const = 0;
  /// The operands are in the order of graph::ConvPass.
  virtual void run(const float* first, const float* second, float* result, const Epilogue& epilogue,
                   const KernelContext& context) const = 0;
};

}  // namespace redpoll::kernels
