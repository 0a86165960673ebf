// Primitives without inputs.
#pragma once

#include <bit>
#include <memory>
#include <optional>

#include "base/packing.h"
#include "engine/graph/primitives/signature.h"

namespace redpoll::graph {

/// A tensor of the batch.
struct Input {
  static constexpr Signature kSignature{"input", 0};
  int32_t index = 0;  // in the batch: data first, then targets
  std::string name;
  Type type;

  Types infer(const Types& /*inputs*/) const { return {type}; }
  std::string attributes() const { return name; }
  bool operator==(const Input&) const = default;
};

/// A parameter, buffer or constant of the model.
struct State {
  static constexpr Signature kSignature{"state", 0};
  int32_t index = 0;  // in `Model::state`
  std::string name;
  Type type;
  bool trainable = false;
  bool constant = false;
  std::optional<Packing> packing;  // of a weight of the base

  bool is_reduced() const { return packing && packing->type != FrozenType::kFloat32; }
  Types infer(const Types& /*inputs*/) const { return {type}; }
  std::string attributes() const { return name; }
  bool operator==(const State&) const = default;
};

/// A tensor that lowering has computed, such as a Fourier basis.
struct Constant {
  static constexpr Signature kSignature{"constant", 0};
  std::shared_ptr<const Tensor> tensor;

  Types infer(const Types& /*inputs*/) const { return {{tensor->dtype(), tensor->shape()}}; }
  bool operator==(const Constant&) const = default;
};

/// One value everywhere; it takes no memory.
struct Splat {
  static constexpr Signature kSignature{"splat", 0};
  double value = 0;
  Type type;

  Types infer(const Types& /*inputs*/) const { return {type}; }
  std::string attributes() const { return text(value); }
  /// Compares the values' bits, since 1 / -0.0 is not 1 / 0.0.
  bool operator==(const Splat& other) const {
    return std::bit_cast<uint64_t>(value) == std::bit_cast<uint64_t>(other.value) && type == other.type;
  }
};

/// Random numbers in [0, 1), new at each step.
struct Uniform {
  static constexpr Signature kSignature{"uniform", 0};
  int32_t stream = 0;  // tells the random values of one graph apart
  Shape shape;

  Types infer(const Types& /*inputs*/) const { return {{kFloat, shape}}; }
  std::string attributes() const { return text("stream ", stream); }
  bool operator==(const Uniform&) const = default;
};

}  // namespace redpoll::graph
