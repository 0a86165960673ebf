// Building small graphs over random weights, and running them through the compiler and the real kernels.
#pragma once

#include <cstring>
#include <vector>

#include "engine/compile/compile.h"
#include "engine/compile/plan_passes/layout.h"
#include "engine/graph/ops.h"
#include "engine/kernels/dispatch.h"
#include "engine/runtime/executable.h"
#include "support/expect.h"

namespace redpoll {

class TestGraph {
 public:
  graph::Graph graph;
  std::vector<StateTensor> state;

  /// Trainable, and uniform between the bounds.
  graph::Value weight(const Shape& shape, double low = -1, double high = 1) {
    state.push_back({.name = text("w", state.size()), .value = random_tensor(shape, low, high)});
    const auto index = static_cast<int32_t>(state.size() - 1);
    return graph.add_one(graph::State{index, state.back().name, {graph::kFloat, shape}, true});
  }

  /// A weight of the base, in float32.
  graph::Value frozen(const Shape& shape) {
    state.push_back({.name = text("w", state.size()), .value = random_tensor(shape, -1, 1)});
    state.back().trainable = false;
    const auto index = static_cast<int32_t>(state.size() - 1);
    return graph.add_one(graph::State{index, state.back().name, {graph::kFloat, shape}, false});
  }

  graph::Value fixed(const Shape& shape) { return graph::constant(graph, random_tensor(shape, -1, 1)); }

  graph::Value indices(const Shape& shape, int64_t bound) {
    Tensor tensor(DType::kInt64, shape);
    for (int64_t& index : tensor.as<int64_t>()) index = static_cast<int64_t>(random_.below(bound));
    return graph::constant(graph, tensor);
  }

  void output(graph::Value value) { graph.outcomes.push_back({graph::Role::kOutput, value.id()}); }

  /// A random weighting, so that every element's gradient differs.
  void loss(graph::Value value) {
    graph.outcomes.push_back({graph::Role::kLoss, sum_all(value * fixed(value.shape())).id()});
  }

  compile::Plan plan(compile::Options options) const {
    for (const StateTensor& tensor : state)
      options.layout.push_back(row_major_order(tensor.value.shape().size()));
    if (options.optimize) compile::fit_state_layout(graph, options.layout);
    layout_ = options.layout;
    return must(compile::compile(graph, options));
  }

  /// The outcomes in order; gradients follow, from the last weight to the first.
  std::vector<Tensor> run(const compile::Options& options = {}) const {
    compile::Plan compiled = plan(options);
    const kernels::Loops& loops = *must(kernels::active_loops());
    runtime::Workspace workspace(loops, runtime::StateStore(loops, state, layout_));
    runtime::Executable executable = must(runtime::Executable::create(std::move(compiled), workspace));
    std::memset(workspace.arena.data(), 0xFF, static_cast<size_t>(workspace.arena.size()));  // NaN
    must(executable.run({}, {}));
    std::vector<Tensor> results;
    for (const compile::PlanOutcome& outcome : executable.plan().outcomes) {
      results.emplace_back(executable.outcome(outcome));
    }
    return results;
  }

 private:
  Tensor random_tensor(const Shape& shape, double low, double high) {
    Tensor tensor(DType::kFloat32, shape);
    for (float& value : tensor.as<float>())
      value = static_cast<float>(low + (high - low) * random_.uniform());
    return tensor;
  }

  Random random_{RandomKey(7)};
  mutable compile::StateLayout layout_;
};

}  // namespace redpoll
