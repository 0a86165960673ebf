// An executable: a plan whose instructions are bound to kernels and addresses.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/compile/plan.h"
#include "engine/runtime/bind.h"
#include "engine/runtime/state_store.h"
#include "engine/runtime/trainer.h"

namespace redpoll::runtime {

/// What all the plans of a trainer share.
struct Workspace {
  Workspace(const kernels::Loops& loops, StateStore store);

  kernels::FrozenArithmetic arithmetic;  // for the plan that is being bound
  StepOptions options;
  StateStore state;
  OptimizerState optimizer;
  std::vector<Table> tables;  // in the order of their addresses
  MemoryBlock references;     // of a gradient correction; laid out as the trainable state is
  MemoryBlock arena;          // as large as the largest plan needs, scratch included
  RandomKey random;
  int most_threads = 1;
  bool spares_small_plans = false;               // they then run on one thread
  std::unique_ptr<kernels::ThreadPool> threads;  // null until a plan needs it
};

class Executable {
 public:
  /// Only binds the plan, for one thread or for all of the workspace's pool. The workspace must outlive it
  /// and stay where it is.
  Executable(compile::Plan plan, Workspace& workspace, int threads = 1);
  /// Also computes its constants, so that it can run.
  static Result<Executable> create(compile::Plan plan, Workspace& workspace);
  static Result<Executable> set_up(Executable executable);

  const compile::Plan& plan() const { return plan_; }
  int64_t arena_bytes() const { return plan_.arena_bytes + scratch_bytes_; }

  /// The inputs have the shapes that it was compiled for. With `seconds`, it times each step of the plan.
  Status run(const BatchView& batch, std::span<double> seconds = {});
  /// Valid until the next run of any plan. Booleans are floats here.
  TensorView outcome(const compile::PlanOutcome& outcome) const;

 private:
  Address address_of(const compile::Access& access) const;
  std::vector<BoundCall> bind_all(const std::vector<compile::Instruction>& instructions);
  int64_t branch_scratch_floats(const compile::ParallelSection& section) const;
  void find_overwritten_tables();
  Frame frame() const;
  /// These two return the step that failed, or else the end of their steps.
  size_t run_steps(size_t first, size_t end, Frame& frame, std::span<double> seconds) const;
  size_t run_section(const compile::ParallelSection& section, Frame& frame, std::span<double> seconds) const;
  Error describe_fault(const compile::Instruction& instruction, const kernels::BadIndex& fault) const;

  compile::Plan plan_;
  Workspace* workspace_;
  int threads_;
  MemoryBlock constants_;
  int64_t scratch_bytes_ = 0;
  std::vector<BoundCall> calls_;
  std::vector<Table*> overwritten_;  // by an instruction that does not note its rows
};

}  // namespace redpoll::runtime
