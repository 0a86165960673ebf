// The optimiser at work: its step count, and its memory of each weight.
#pragma once

#include "engine/kernels/context.h"
#include "engine/runtime/memory_block.h"
#include "engine/runtime/optimizer.h"

namespace redpoll::runtime {

/// Each of its slots mirrors the trainable state.
class OptimizerState {
 public:
  OptimizerState(const kernels::Loops& loops, int64_t trainable_bytes)
      : loops_(&loops), trainable_bytes_(trainable_bytes) {}

  const Optimizer& settings() const { return settings_; }
  /// Forgets all steps.
  void reset(const Optimizer& settings);
  void set_learning_rate(double learning_rate) { settings_.learning_rate = learning_rate; }
  /// Whether a gradient can be taken a few rows at a time; see `sparse_step`.
  bool is_linear() const;
  int64_t bytes() const { return slot_count() * trainable_bytes_; }

  /// Works out the coming step's coefficients; `finish_step` counts it once it has succeeded.
  void prepare_step(const float* weights);
  void finish_step() { ++steps_; }

  const kernels::Stepper& stepper() const { return stepper_; }

  /// A step by a gradient that is zero but for a few rows: `add(scale, target)` adds them, scaled, to a
  /// tensor like the weights. Plain SGD then touches no other row.
  template <class Add>
  void sparse_step(float* weights, int64_t count, const kernels::Crew& crew, Add add) const {
    const bool has_momentum = stepper_.first != nullptr;
    if (has_momentum) add(sgd_.gradient_share / sgd_.momentum, stepper_.first + (weights - stepper_.weights));
    if (has_momentum || sgd_.weight_decay != 0) step(nullptr, weights, count, crew);
    if (!has_momentum) add(-sgd_.learning_rate, weights);
  }

  void step(const float* gradient, float* weights, int64_t count, const kernels::Crew& crew) const;

 private:
  int64_t slot_count() const { return settings_.buffer_count(); }
  float* slot(int64_t index) const;

  const kernels::Loops* loops_;
  int64_t trainable_bytes_;
  Optimizer settings_;
  int64_t steps_ = 0;
  MemoryBlock slots_;  // allocated by the first step, so that only predicting costs nothing
  kernels::SgdStep sgd_{};
  kernels::AdamStep adam_{};
  kernels::Stepper stepper_{};
};

}  // namespace redpoll::runtime
