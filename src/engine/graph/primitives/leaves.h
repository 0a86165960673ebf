// Primitives without inputs.
#pragma once

#include <memory>

#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

struct Input {
  static constexpr Signature kSignature{"input", 0};
  int32_t index = 0;  // in the batch: data first, then targets
  std::string name;
  Type type;

  Types infer(const Types& inputs) const;
  std::string attributes() const;
  bool operator==(const Input&) const = default;
};

struct State {
  static constexpr Signature kSignature{"state", 0};
  int32_t index = 0;  // in `Model::state`
  std::string name;
  Type type;
  bool trainable = false;
  bool constant = false;

  Types infer(const Types& inputs) const;
  std::string attributes() const;
  bool operator==(const State&) const = default;
};

struct Constant {
  static constexpr Signature kSignature{"constant", 0};
  std::shared_ptr<const Tensor> tensor;

  Types infer(const Types& inputs) const;
  bool operator==(const Constant&) const = default;
};

/// One value everywhere; it takes no memory.
struct Splat {
  static constexpr Signature kSignature{"splat", 0};
  double value = 0;
  Type type;

  Types infer(const Types& inputs) const;
  std::string attributes() const;
  /// By its bits, since 1 / -0.0 is not 1 / 0.0.
  bool operator==(const Splat& other) const;
};

/// Random numbers in [0, 1), new at each step.
struct Uniform {
  static constexpr Signature kSignature{"uniform", 0};
  int32_t stream = 0;  // tells the random values of one graph apart
  Shape shape;

  Types infer(const Types& inputs) const;
  std::string attributes() const;
  bool operator==(const Uniform&) const = default;
};

}  // namespace redpoll::graph
