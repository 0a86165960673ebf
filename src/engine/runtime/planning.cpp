#include "engine/runtime/planning.h"

#include <algorithm>

#include "engine/compile/compile.h"
#include "engine/compile/plan_passes/layout.h"
#include "engine/kernels/dispatch.h"
#include "engine/model/validate.h"

namespace redpoll {
namespace runtime {
namespace {

// Chosen from the shapes seen at export, and not from the first batch, so that results never depend on which
// batch came first. Lowering here also finds what we cannot run, before any data is asked for.
Result<compile::StateLayout> choose_layout(const Model& model) {
  compile::StateLayout layout;
  for (const StateTensor& state : model.state) layout.push_back(row_major_order(state.value.shape().size()));
  compile::fit_state_layout(RP_TRY(lower::lower(model, {.training = true})), layout);
  if (model.evaluation)
    RP_TRY(lower::lower(model, {.training = false, .with_loss = false}).within("in evaluation mode"));
  return layout;
}

bool is_wanted(graph::Role role, Purpose purpose, const Model& model) {
  switch (role) {
    case graph::Role::kOutput: return purpose == Purpose::kPredict || purpose == Purpose::kEvaluate;
    case graph::Role::kLoss: return true;
    case graph::Role::kGradient: return purpose == Purpose::kStep || purpose == Purpose::kGradients;
    case graph::Role::kStateUpdate:
      return purpose == Purpose::kStep || (purpose == Purpose::kPredict && prediction_keeps_updates(model));
  }
  return false;
}

Status check_has_loss(const Model& model) {
  return has_loss(model) ? Status() : invalid("the model has no loss; name one, such as \"cross_entropy\"");
}

Status check_inputs(const Program& program, InputRole role, std::span<const TensorView> given) {
  const std::string_view kind = role == InputRole::kData ? "input" : "target";
  const auto expected = static_cast<size_t>(std::ranges::count(program.inputs, role, &ProgramInput::role));
  if (given.size() != expected) {
    return invalid("the model takes ", expected, " ", kind, expected == 1 ? "" : "s", ", but got ",
                   given.size());
  }
  auto tensor = given.begin();
  for (const ProgramInput& input : program.inputs) {
    if (input.role != role) continue;
    if (graph::computed_as(tensor->dtype) != graph::computed_as(input.spec.dtype)) {
      return invalid(role == InputRole::kData ? "input " : "", quote(input.name), " should be ",
                     describe(program, input.spec), ", but is ", tensor->dtype, tensor->shape);
    }
    ++tensor;
  }
  return {};
}

}  // namespace

bool prediction_keeps_updates(const Model& model) {
  return outputs_of(model.evaluation ? *model.evaluation : model.training, OutputRole::kLoss).empty();
}

Result<Workspace> make_workspace(const Model& model) {
  RP_TRY(validate(model));
  const kernels::Loops* loops = RP_TRY(kernels::active_loops());
  compile::StateLayout layout = RP_TRY(choose_layout(model));
  return Workspace(*loops, StateStore(*loops, model.state, std::move(layout)));
}

Result<compile::Plan> make_plan(const Model& model, const Workspace& workspace, Purpose purpose,
                                std::vector<Shape> shapes, const Program* loss, std::optional<int> threads) {
  const bool with_loss = purpose != Purpose::kPredict;
  if (with_loss) RP_TRY(check_has_loss(model));
  const bool training = purpose == Purpose::kStep || purpose == Purpose::kGradients;
  graph::Graph graph = RP_TRY(lower::lower(model, {training, with_loss, std::move(shapes), loss}));
  if (with_loss && std::ranges::count(graph.outcomes, graph::Role::kLoss, &graph::Outcome::role) == 0)
    return invalid("the model computes its own loss in training, but gives none in evaluation mode");
  std::erase_if(graph.outcomes,
                [&](const graph::Outcome& outcome) { return !is_wanted(outcome.role, purpose, model); });

  const Optimizer& optimizer = workspace.optimizer.settings();
  compile::Options options{.layout = workspace.state.layout(),
                           .correction = optimizer.correction,
                           .max_gradient_norm = optimizer.max_gradient_norm,
                           .updates_are_linear = workspace.optimizer.is_linear(),
                           .threads = threads.value_or(workspace.thread_count())};
  if (training) options.goal = purpose == Purpose::kStep ? compile::Goal::kStep : compile::Goal::kGradients;
  return compile::compile(graph, options);
}

Result<Executable> make_executable(const Model& model, Workspace& workspace, Purpose purpose,
                                   const BatchView& batch) {
  RP_TRY(check_inputs(model.training, InputRole::kData, batch.data));
  const Program* loss = loss_for(model, batch.targets);
  if (purpose != Purpose::kPredict) {
    RP_TRY(check_has_loss(model));
    RP_TRY(check_inputs(loss != nullptr ? *loss : model.training, InputRole::kTarget, batch.targets));
  }
  compile::Plan plan = RP_TRY(make_plan(model, workspace, purpose, shapes_of(batch), loss));
  for (const compile::PlanInput& input : plan.inputs) {
    if (input.index >= std::ssize(batch))
      return invalid("the model's output depends on the target ", quote(input.name));
  }
  return Executable::create(std::move(plan), workspace);
}

std::vector<Shape> shapes_of(const BatchView& batch) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < batch.size(); ++i) shapes.emplace_back(batch[i].shape.begin(), batch[i].shape.end());
  return shapes;
}

StepProfile describe(const Executable& step, const Workspace& workspace) {
  const compile::Plan& plan = step.plan();
  const int64_t references =
      workspace.optimizer.settings().correction ? workspace.state.trainable_bytes() : 0;
  StepProfile profile{
      .arena_bytes = step.arena_bytes(),
      .state_bytes = workspace.state.bytes() + workspace.optimizer.bytes() + references + plan.constant_bytes,
      .plan = to_text(plan)};
  for (const compile::Instruction& one : plan.steps) {
    profile.kernels.push_back({name_of(one), plan.origins[one.origin], flops_of(one)});
  }
  return profile;
}

}  // namespace runtime

Result<StepProfile> describe_step(const Model& model, const Optimizer& optimizer,
                                  const std::vector<Shape>& batch) {
  RP_TRY(validate(optimizer));
  runtime::Workspace workspace = RP_TRY(runtime::make_workspace(model));
  workspace.optimizer.reset(optimizer);
  compile::Plan plan = RP_TRY(make_plan(model, workspace, runtime::Purpose::kStep, batch, nullptr));
  return describe(runtime::Executable(std::move(plan), workspace), workspace);
}

Result<std::vector<size_t>> written_state(const Model& model) {
  RP_TRY(validate(model));
  const graph::Graph graph = RP_TRY(lower::lower(model, {.training = true}));
  std::vector<size_t> written;
  for (const graph::Outcome& outcome : graph.outcomes) {
    if (outcome.role == graph::Role::kStateUpdate) written.push_back(static_cast<size_t>(outcome.state));
  }
  std::sort(written.begin(), written.end());
  return written;
}

}  // namespace redpoll
