// From a model to its plans: lowering and compiling it for each purpose.
#pragma once

#include "engine/lower/lower.h"
#include "engine/runtime/executable.h"

namespace redpoll::runtime {

enum class Purpose : uint8_t {
  kStep,
  kGradients,
  kPredict,
  kEvaluate,
  kPrefix,           // the frozen prefix of a step; its plan has no outcome if there is none
  kStepAfterPrefix,  // takes those outcomes as `BatchView::computed`
};

inline bool is_step(Purpose purpose) {
  return purpose == Purpose::kStep || purpose == Purpose::kStepAfterPrefix;
}
inline bool is_training(Purpose purpose) {
  return purpose != Purpose::kPredict && purpose != Purpose::kEvaluate;
}

/// Whether the buffers keep what the model writes to them while it predicts, as a key-value cache must. They
/// do not for a program that computes its own loss: that is a training program, whose updates may need the
/// targets.
bool prediction_keeps_updates(const Model& model);

/// Checks the model, and lays its state out for the active instruction set.
/// Without `has_values`, its state is only laid out; see `StateStore`.
Result<Workspace> make_workspace(const Model& model, bool has_values = true);

/// As `Trainer::set_threads`. Plans that were bound before must not run again.
void allow_threads(Workspace& workspace, int count);

/// `loss` is as in `lower::Request`.
Result<compile::Plan> make_plan(const Model& model, const Workspace& workspace, Purpose purpose,
                                std::vector<Shape> shapes, const Program* loss, int threads = 1,
                                int64_t budget = 0);

/// Checks the batch against the model, and compiles and binds the plan for its shapes.
Result<Executable> make_executable(const Model& model, Workspace& workspace, Purpose purpose,
                                   const BatchView& batch);

std::vector<Shape> shapes_of(const BatchView& batch);

/// The step's profile, without times.
StepProfile describe(const Model& model, const Executable& step, const Workspace& workspace);

}  // namespace redpoll::runtime
