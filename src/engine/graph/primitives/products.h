// Matrix products, and the primitives that slide a window over an image.
#pragma once

#include "engine/graph/primitives/signature.h"
#include "engine/graph/window.h"

namespace redpoll::graph {

/// [..., M, K] x [..., K, N] -> [..., M, N]
struct MatMul {
  static constexpr Signature kSignature{"matmul", 2};

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const MatMul&) const = default;
};

/// A convolution and its two gradients. The gradients of each are again among these three.
enum class ConvPass : uint8_t {
  kForward,         // (image [N, H, W, C], filter [KH, KW, C / groups, O]) -> features [N, OH, OW, O]
  kImageGradient,   // (features, filter) -> image; also the transposed convolution
  kFilterGradient,  // (image, features) -> filter
};

struct Conv {
  static constexpr Signature kSignature{"conv", 2};
  ConvPass pass = ConvPass::kForward;
  Window window;
  int64_t groups = 1;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& backward) const;
  std::string attributes() const;
  bool operator==(const Conv&) const = default;
};

/// [N, H, W, C] -> the maxima [N, OH, OW, C], and their argmax indices `h * W + w` as floats.
struct MaxPool {
  static constexpr Signature kSignature{"max_pool", 1};
  Window window;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const;
  bool operator==(const MaxPool&) const = default;
};

/// (values, argmax) -> [N, H, W, C] with each value added at its argmax index: the adjoint of MaxPool.
struct MaxUnpool {
  static constexpr Signature kSignature{"max_unpool", 2};
  Window window;

  Types infer(const Types& inputs) const;
  std::string attributes() const;
  bool operator==(const MaxUnpool&) const = default;
};

}  // namespace redpoll::graph
