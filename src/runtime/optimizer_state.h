// The optimiser at work: its step count, and its memory of each weight.
#pragma once

#include "runtime/block.h"
#include "runtime/optimizer.h"

namespace redpoll::runtime {

/// Weights are named by their offset in bytes among the trainable state, which each slot mirrors.
class OptimizerState {
 public:
  OptimizerState(const kernels::Loops& loops, int64_t trainable_bytes)
      : loops_(&loops), trainable_bytes_(trainable_bytes) {}

  const Optimizer& settings() const { return settings_; }
  /// Forgets all steps.
  void reset(const Optimizer& settings);
  void set_learning_rate(double learning_rate);
  /// Whether matrix products can take the step themselves.
  bool is_fusable() const;
  int64_t bytes() const { return slot_count() * trainable_bytes_; }

  /// Works out the coming step's coefficients; `finish_step` counts it once it has succeeded.
  void prepare_step();
  void finish_step() { ++steps_; }

  void update(int64_t offset, const float* gradient, float* weights, int64_t count) const;
  /// Sets a product's epilogue to do `update` in its place.
  void fuse(int64_t offset, kernels::Epilogue& epilogue) const;

 private:
  int64_t slot_count() const;
  float* slot(int64_t index, int64_t offset) const;

  const kernels::Loops* loops_;
  int64_t trainable_bytes_;
  Optimizer settings_;
  int64_t steps_ = 0;
  MemoryBlock slots_;  // allocated by the first step, so that only predicting costs nothing
  kernels::SgdStep sgd_{};
  kernels::AdamStep adam_{};
};

}  // namespace redpoll::runtime
