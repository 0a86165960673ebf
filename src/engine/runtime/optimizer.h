// Optimiser settings. They mean what they mean in `torch.optim`.
#pragma once

#include <variant>

#include "base/result.h"

namespace redpoll {

struct Sgd {
  double learning_rate = 0.1;
  double momentum = 0;
  double dampening = 0;
  double weight_decay = 0;
  bool nesterov = false;
};

struct Adam {
  double learning_rate = 1e-3;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  double weight_decay = 0;
  bool decoupled_weight_decay = false;  // AdamW
  bool amsgrad = false;
};

struct Optimizer {
  std::variant<Sgd, Adam> rule;
  /// FedProx: adds `mu * (weight - anchor)` to each gradient, where the anchor is the weight as it was when
  /// state was last loaded or the optimiser last reset.
  double proximal_mu = 0;
  /// Scales the gradients, the proximal term included, down to this global norm; 0 for never.
  double max_gradient_norm = 0;
};

/// Refuses what `torch.optim` refuses, and numbers that are not finite.
Status validate(const Optimizer& optimizer);

}  // namespace redpoll
