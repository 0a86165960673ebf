// Normalisation and softmax. They could be composed of other primitives, but whole they take far fewer passes
// over memory.
#pragma once

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// (x [B, R, C], scale [C], shift [C]) -> y, mean [B, groups], biased variance [B, groups], where the
/// statistics are over the R rows and each group of channels. Batch, layer, group and instance norm differ
/// only in B, R and groups.
struct Normalize {
  static constexpr Signature kSignature{"normalize", 3};
  int64_t groups = 1;
  double epsilon = 1e-5;
  bool centres = true;  // off for RMS norm, a layer norm whose mean is taken as 0

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return centres ? text("groups ", groups) : "rms"; }
  bool operator==(const Normalize&) const = default;
};

/// (x, scale, shift, mean, variance) -> y again, so that it need not be kept for the backward pass.
struct Renormalize {
  static constexpr Signature kSignature{"renormalize", 5};
  Normalize forward;

  Types infer(const Types& inputs) const;
  bool operator==(const Renormalize&) const = default;
};

/// (gradient, x, scale, mean, variance) -> the gradients of x, scale and shift.
struct NormalizeGradient {
  static constexpr Signature kSignature{"normalize_gradient", 5};
  Normalize forward;

  Types infer(const Types& inputs) const;
  bool operator==(const NormalizeGradient&) const = default;
};

/// Along the last axis.
struct Softmax {
  static constexpr Signature kSignature{"softmax", 1};
  bool log = false;

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  std::string attributes() const { return log ? "log" : ""; }
  bool operator==(const Softmax&) const = default;
};

/// (scores [..., C], labels [..., 1]) -> the log-softmax at each label [..., 1], and its derivative by the
/// scores [..., C]: softmax fused with cross-entropy.
struct LogLikelihood {
  static constexpr Signature kSignature{"log_likelihood", 2};

  Types infer(const Types& inputs) const;
  Values gradient(const Backward& pass) const;
  bool operator==(const LogLikelihood&) const = default;
};

}  // namespace redpoll::graph
