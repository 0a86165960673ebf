#include "runtime/plan_cache.h"

#include <algorithm>

#include "compile/compile.h"
#include "lower/lower.h"

namespace redpoll::runtime {
namespace {

// Room for every short last batch and many sequence lengths, while memory stays bounded for any stream of
// shapes.
constexpr size_t kMostPlans = 128;

const TensorView& input_at(const BatchView& batch, size_t index) {
  return index < batch.data.size() ? batch.data[index] : batch.targets[index - batch.data.size()];
}

bool has_shapes(const BatchView& batch, const std::vector<Shape>& shapes) {
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (!std::ranges::equal(input_at(batch, i).shape, shapes[i])) return false;
  }
  return true;
}

Status check_inputs(std::string_view kind, const std::vector<BatchInput>& expected,
                    std::span<const TensorView> given) {
  if (given.size() != expected.size()) {
    return invalid("the model takes ", expected.size(), " ", kind, expected.size() == 1 ? "" : "s",
                   ", but got ", given.size());
  }
  for (size_t i = 0; i < given.size(); ++i) {
    const ProgramInput& input = *expected[i].input;
    if (graph::computed_as(given[i].dtype) != graph::computed_as(input.spec.dtype)) {
      return invalid(input.role == InputRole::kData ? "input " : "", quote(input.name), " should be ",
                     describe(*expected[i].program, input.spec), ", but is ", given[i].dtype, given[i].shape);
    }
  }
  return {};
}

bool is_wanted(graph::Role role, Purpose purpose) {
  switch (role) {
    case graph::Role::kOutput: return purpose == Purpose::kPredict || purpose == Purpose::kEvaluate;
    case graph::Role::kLoss: return true;
    case graph::Role::kGradient: return purpose == Purpose::kStep || purpose == Purpose::kGradients;
    case graph::Role::kStateUpdate: return purpose == Purpose::kStep;
  }
  return false;
}

}  // namespace

PlanCache::PlanCache(const Model& model, Workspace& workspace)
    : model_(model),
      workspace_(workspace),
      data_(data_inputs(model)),
      targets_(target_inputs(model)),
      has_loss_(has_loss(model)) {}

Status PlanCache::check(Purpose purpose, const BatchView& batch) const {
  RP_TRY(check_inputs("input", data_, batch.data));
  if (purpose == Purpose::kPredict) return {};
  if (!has_loss_) return invalid("the model has no loss; name one, such as \"cross_entropy\"");
  return check_inputs("target", targets_, batch.targets);
}

Result<Executable*> PlanCache::find(Purpose purpose, const BatchView& batch) {
  RP_TRY(check(purpose, batch));
  const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.purpose == purpose && has_shapes(batch, entry.shapes);
  });
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
  } else {
    std::vector<Shape> shapes;
    for (size_t i = 0; i < batch.data.size() + batch.targets.size(); ++i) {
      shapes.emplace_back(input_at(batch, i).shape.begin(), input_at(batch, i).shape.end());
    }
    Executable executable = RP_TRY(build(purpose, shapes));
    entries_.push_front({purpose, std::move(shapes), std::move(executable)});
    if (entries_.size() > kMostPlans) entries_.pop_back();
  }
  return &entries_.front().executable;
}

void PlanCache::forget_steps() {
  entries_.remove_if([](const Entry& entry) { return entry.purpose == Purpose::kStep; });
}

Result<Executable> PlanCache::build(Purpose purpose, const std::vector<Shape>& shapes) const {
  const bool training = purpose == Purpose::kStep || purpose == Purpose::kGradients;
  graph::Graph graph = RP_TRY(lower::lower(model_, {training, purpose != Purpose::kPredict, shapes}));
  std::erase_if(graph.outcomes,
                [&](const graph::Outcome& outcome) { return !is_wanted(outcome.role, purpose); });

  const Optimizer& optimizer = workspace_.optimizer.settings();
  compile::Options options{.layout = workspace_.state.layout(),
                           .proximal_mu = optimizer.proximal_mu,
                           .max_gradient_norm = optimizer.max_gradient_norm,
                           .products_may_update = workspace_.optimizer.is_fusable()};
  if (training) options.goal = purpose == Purpose::kStep ? compile::Goal::kStep : compile::Goal::kGradients;
  compile::Plan plan = RP_TRY(compile::compile(graph, options));
  for (const compile::PlanInput& input : plan.inputs) {
    if (input.index >= std::ssize(shapes))
      return invalid("the model's output depends on the target ", quote(input.name));
  }
  return Executable::create(std::move(plan), workspace_);
}

}  // namespace redpoll::runtime
