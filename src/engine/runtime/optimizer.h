// Optimiser settings. They mean what they mean in `torch.optim`.
#pragma once

#include "base/options.h"
#include "engine/compile/correction.h"

namespace redpoll {

enum class OptimizerRule : uint8_t { kSgd, kAdam, kAdamW };
constexpr auto choice_names(OptimizerRule) { return std::array{"sgd", "adam", "adamw"}; }

struct Optimizer {
  OptimizerRule rule = OptimizerRule::kSgd;
  // The defaults of these two depend on the rule; see `rate` and `decay`.
  std::optional<double> learning_rate;
  std::optional<double> weight_decay;
  double momentum = 0;
  double dampening = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  bool amsgrad = false;
  double max_gradient_norm = 0;  // of all the gradients together, after the correction; 0 for no clipping
  GradientCorrection correction;

  bool is_sgd() const { return rule == OptimizerRule::kSgd; }
  double rate() const { return learning_rate.value_or(is_sgd() ? 0.1 : 1e-3); }
  double decay() const { return weight_decay.value_or(rule == OptimizerRule::kAdamW ? 0.01 : 0); }
  /// How many floats of state it keeps for each weight.
  int buffer_count() const { return is_sgd() ? static_cast<int>(momentum != 0) : amsgrad ? 3 : 2; }
};

OptionList options_of(Optimizer& optimizer);

/// Refuses settings that are out of range, or that contradict each other.
Status validate(Optimizer optimizer);

}  // namespace redpoll
