#include "engine/runtime/planning.h"

#include <algorithm>
#include <thread>

#include "base/platform/cores.h"
#include "engine/compile/compile.h"
#include "engine/compile/graph_passes/frozen_prefix.h"
#include "engine/compile/plan_passes/layout.h"
#include "engine/kernels/dispatch.h"
#include "engine/model/validate.h"
#include "engine/runtime/threads.h"

namespace redpoll {
namespace runtime {
namespace {

void add_written_state(const graph::Graph& graph, std::vector<size_t>& written) {
  for (const graph::Outcome& outcome : graph.outcomes) {
    if (outcome.role == graph::Role::kStateUpdate) written.push_back(static_cast<size_t>(outcome.state));
  }
}

// The layout is chosen from the shapes seen at export, and not from the first batch, so that results never
// depend on which batch came first. Lowering here also finds what we cannot run, before any data is asked
// for.
Result<StateStore> make_state_store(const Model& model, const kernels::Loops& loops,
                                    std::vector<size_t>& tables, bool has_values) {
  compile::StateLayout layout;
  for (const StateTensor& state : model.state) layout.push_back(row_major_order(state.shape().size()));
  std::vector<size_t> written;
  {
    const graph::Graph training = RP_TRY(lower::lower(model, {.training = true}));
    compile::fit_state_layout(training, layout);
    add_written_state(training, written);
    tables = tables_in(training);
  }
  if (model.evaluation) {
    add_written_state(
        RP_TRY(lower::lower(model, {.training = false, .with_loss = false}).within("in evaluation mode")),
        written);
  }
  return StateStore(loops, model.state, std::move(layout), written, has_values);
}

bool is_wanted(graph::Role role, Purpose purpose, const Model& model) {
  switch (role) {
    case graph::Role::kOutput: return purpose == Purpose::kPredict || purpose == Purpose::kEvaluate;
    case graph::Role::kLoss: return true;
    case graph::Role::kGradient: return is_training(purpose);
    case graph::Role::kStateUpdate:
      return is_step(purpose) || purpose == Purpose::kPrefix ||
             (purpose == Purpose::kPredict && prediction_keeps_updates(model));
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

// A profile with only its bytes.
StepProfile memory_of(const Model& model, const Executable& step, const Workspace& workspace) {
  int64_t beside = workspace.optimizer.settings().correction ? workspace.state.trainable_bytes() : 0;
  for (const Table& table : workspace.tables) beside += table.written.bytes() + table.moving.bytes();
  return {.arena_bytes = step.arena_bytes(),
          .state_bytes =
              workspace.state.bytes() + workspace.optimizer.bytes() + beside + step.plan().constant_bytes,
          .record_bytes = bytes_beside_base(model) + compile::record_bytes(step.plan())};
}

// For one thread. Gives the smallest plan if none meets the ceiling, and sets `budget` to that plan's. Only
// binding tells the kernels' scratch, so a plan without a budget comes first.
Result<Executable> bind_under_ceiling(const Model& model, Workspace& workspace, Purpose purpose,
                                      const std::vector<Shape>& shapes, const Program* loss,
                                      int64_t& budget) {
  const StepOptions& options = workspace.options;
  workspace.arithmetic.mixed =
      (is_training(purpose) ? options.precision : options.evaluation_precision) == Precision::kMixed;
  const bool has_integers = std::ranges::any_of(
      model.state, [](const StateTensor& state) { return state.packing && state.packing->is_integer(); });
  workspace.arithmetic.pairs = workspace.arithmetic.mixed && has_integers
                                   ? kernels::pair_loops_for(*workspace.arithmetic.loops)
                                   : nullptr;
  const int64_t ceiling = is_training(purpose) ? options.memory_ceiling : 0;
  if (ceiling > 0) workspace.arena = {};  // planning takes memory too, and each run makes the arena again
  for (budget = 0;;) {
    Executable executable(RP_TRY(make_plan(model, workspace, purpose, shapes, loss, 1, budget)), workspace);
    const int64_t needed = memory_of(model, executable, workspace).bytes();
    if (ceiling == 0 || needed <= ceiling) return executable;
    const int64_t planned = executable.plan().arena_bytes + compile::record_bytes(executable.plan());
    if (budget > 0 && planned > budget) return executable;
    budget = std::max<int64_t>(1, planned - (needed - ceiling));
  }
}

// The fastest plan has micro-batches that can run side by side, if it has any.
bool has_branches(const compile::Plan& plan) {
  return std::ranges::any_of(plan.steps, [](const compile::Instruction& one) { return one.kernel_id >= 0; });
}

// Below either of these, workers would mostly spin. A core takes about half a millisecond for the first, and
// ten microseconds for the second.
bool gains_from_threads(const compile::Plan& plan) {
  constexpr int64_t kMinFlops = 50'000'000;
  constexpr int64_t kMinFlopsPerKernel = 500'000;
  int64_t flops = 0;
  for (const compile::Instruction& one : plan.steps) flops += flops_of(one);
  return flops >= kMinFlops && (has_branches(plan) || flops >= kMinFlopsPerKernel * std::ssize(plan.steps));
}

// The plan is chosen for one thread, since that choice can change rounding. More threads then run the same
// arithmetic, if they are of use and their memory fits too.
Result<Executable> bind_plan(const Model& model, Workspace& workspace, Purpose purpose,
                             const std::vector<Shape>& shapes, const Program* loss, bool starts_threads) {
  int64_t budget = 0;
  Executable alone = RP_TRY(bind_under_ceiling(model, workspace, purpose, shapes, loss, budget));
  int threads = workspace.most_threads;
  if (!platform::kHasThreads || threads == 1 ||
      (workspace.spares_small_plans && !gains_from_threads(alone.plan())))
    return alone;
  if (starts_threads) {
    if (!workspace.threads) workspace.threads = std::make_unique<kernels::ThreadPool>(threads);
    threads = workspace.threads->count();
  }
  Executable shared(budget == 0 && has_branches(alone.plan())
                        ? RP_TRY(make_plan(model, workspace, purpose, shapes, loss, threads))
                        : compile::Plan(alone.plan()),
                    workspace, threads);
  const int64_t ceiling = is_training(purpose) ? workspace.options.memory_ceiling : 0;
  return std::move(ceiling > 0 && memory_of(model, shared, workspace).bytes() > ceiling ? alone : shared);
}

}  // namespace

void allow_threads(Workspace& workspace, int count) {
  if (!platform::kHasThreads) return;
  // Beyond this, few kernels have a share for each, and a long sum has no more parts.
  constexpr int kMostByDefault = 8;
  workspace.spares_small_plans = count == kAutomaticThreads;
  workspace.most_threads = workspace.spares_small_plans
                               ? std::min(platform::fast_core_count(), kMostByDefault)
                               : std::clamp(static_cast<int>(std::thread::hardware_concurrency()), 1, count);
  workspace.threads = nullptr;
}

bool prediction_keeps_updates(const Model& model) {
  return outputs_of(model.evaluation ? *model.evaluation : model.training, OutputRole::kLoss).empty();
}

Result<Workspace> make_workspace(const Model& model, bool has_values) {
  RP_TRY(validate(model));
  const kernels::Loops* loops = RP_TRY(kernels::active_loops());
  std::vector<size_t> tables;
  Workspace workspace(*loops, RP_TRY(make_state_store(model, *loops, tables, has_values)));
  const StateStore& state = workspace.state;
  for (const size_t index : tables) {
    const Tensor& value = model.state[index].value;
    if (value.dtype() != DType::kFloat32 || state.layout()[index] != row_major_order(value.shape().size()))
      continue;
    workspace.tables.push_back({.index = index,
                                .weights = reinterpret_cast<float*>(state.data() + state.offset_of(index)),
                                .size = value.size(),
                                .row_size = value.size() / value.shape()[0]});
    workspace.tables.back().written.add_all();
  }
  return workspace;
}

Result<compile::Plan> make_plan(const Model& model, const Workspace& workspace, Purpose purpose,
                                std::vector<Shape> shapes, const Program* loss, int threads, int64_t budget) {
  const bool with_loss = purpose != Purpose::kPredict;
  if (with_loss) RP_TRY(check_has_loss(model));
  const bool training = is_training(purpose);
  const int64_t examples = shapes.empty() || shapes[0].empty() ? 0 : shapes[0][0];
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
                           .threads = threads,
                           .budget = budget};
  if (purpose == Purpose::kPrefix || purpose == Purpose::kStepAfterPrefix) {
    const auto inputs = static_cast<int32_t>(data_inputs(model).size() + target_inputs(model).size());
    try {
      std::optional<compile::PrefixSplit> split = compile::split_frozen_prefix(graph, examples, inputs);
      graph = !split ? graph::Graph() : std::move(purpose == Purpose::kPrefix ? split->prefix : split->rest);
    } catch (const graph::Refusal& refusal) {
      return refusal.error;
    }
  }
  if (is_step(purpose)) options.goal = compile::Goal::kStep;
  if (purpose == Purpose::kGradients) options.goal = compile::Goal::kGradients;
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
  Executable executable =
      RP_TRY(bind_plan(model, workspace, purpose, shapes_of(batch), loss, /*starts_threads=*/true));
  const int64_t ceiling = is_training(purpose) ? workspace.options.memory_ceiling : 0;
  if (const int64_t needed = ceiling > 0 ? memory_of(model, executable, workspace).bytes() : 0;
      needed > ceiling) {
    return unsupported("a step at this batch shape needs at least ", needed,
                       " bytes of memory, but memory_ceiling is ", ceiling);
  }
  for (const compile::PlanInput& input : executable.plan().inputs) {
    if (input.index >= std::ssize(batch))
      return invalid("the model's output depends on the target ", quote(input.name));
  }
  return Executable::set_up(std::move(executable));
}

std::vector<Shape> shapes_of(const BatchView& batch) {
  std::vector<Shape> shapes;
  for (size_t i = 0; i < batch.size(); ++i) shapes.emplace_back(batch[i].shape.begin(), batch[i].shape.end());
  return shapes;
}

StepProfile describe(const Model& model, const Executable& step, const Workspace& workspace) {
  const compile::Plan& plan = step.plan();
  StepProfile profile = memory_of(model, step, workspace);
  profile.forced_pieces = plan.forced_pieces;
  profile.plan = to_text(plan);
  for (const compile::Instruction& one : plan.steps) {
    profile.repeated_flops += one.is_repeated ? flops_of(one) : 0;
    profile.narrows |= one.is<compile::Narrow>();
    const auto* product = one.as<graph::FrozenProduct>();
    const auto* layer = one.as<graph::FrozenLikelihood>();
    const bool has_integers = (product != nullptr && product->packing.is_integer()) ||
                              (layer != nullptr && layer->packing.is_integer());
    profile.kernels.push_back(
        {.kernel = name_of(one),
         .module = plan.origins[one.origin],
         .flops = flops_of(one),
         .in_integers = has_integers && workspace.options.precision == Precision::kMixed});
  }
  return profile;
}

}  // namespace runtime

Result<StepProfile> describe_step_on(int threads, const Model& model, const Optimizer& optimizer,
                                     const std::vector<Shape>& batch, const StepOptions& options) {
  RP_TRY(validate(optimizer));
  runtime::Workspace workspace = RP_TRY(runtime::make_workspace(model, false));
  workspace.options = options;
  workspace.optimizer.reset(optimizer);
  if (threads != 1) allow_threads(workspace, threads);
  return describe(model,
                  RP_TRY(runtime::bind_plan(model, workspace, runtime::Purpose::kStep, batch, nullptr,
                                            /*starts_threads=*/false)),
                  workspace);
}

Result<StepProfile> describe_step(const Model& model, const Optimizer& optimizer,
                                  const std::vector<Shape>& batch, const StepOptions& options) {
  return describe_step_on(1, model, optimizer, batch, options);
}

Result<StateUse> state_use(const Model& model) {
  RP_TRY(validate(model));
  const graph::Graph training = RP_TRY(lower::lower(model, {.training = true}));
  StateUse use{.tables = runtime::tables_in(training)};
  runtime::add_written_state(training, use.written);
  std::sort(use.written.begin(), use.written.end());
  return use;
}

}  // namespace redpoll
