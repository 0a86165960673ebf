// How a federated algorithm changes the gradients. The compiler adds the formula to the step's graph, so it
// is fused like any other elementwise work.
#pragma once

namespace redpoll {

namespace graph {
class Value;
}

/// For FedProx, the formula is `gradient + strength * (weight - reference)`.
struct GradientCorrection {
  /// The corrected gradient of one trainable tensor. `reference` has the weight's shape, and is kept by the
  /// trainer; see `Trainer::write_reference`. Null for no correction.
  graph::Value (*formula)(graph::Value gradient, graph::Value weight, graph::Value reference,
                          double strength) = nullptr;
  double strength = 0;

  explicit operator bool() const { return formula != nullptr; }
  bool operator==(const GradientCorrection&) const = default;
};

}  // namespace redpoll
