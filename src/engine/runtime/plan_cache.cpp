#include "engine/runtime/plan_cache.h"

#include <algorithm>

namespace redpoll::runtime {
namespace {

// Room for every short last batch and many sequence lengths, while memory stays bounded for any stream of
// shapes.
constexpr size_t kMaxPlans = 128;

const TensorView& input_at(const BatchView& batch, size_t index) {
  return index < batch.data.size() ? batch.data[index] : batch.targets[index - batch.data.size()];
}

bool has_types(const BatchView& batch, const graph::Types& types) {
  if (batch.data.size() + batch.targets.size() != types.size()) return false;
  for (size_t i = 0; i < types.size(); ++i) {
    const TensorView& input = input_at(batch, i);
    if (graph::computed_as(input.dtype) != types[i].dtype || !std::ranges::equal(input.shape, types[i].shape))
      return false;
  }
  return true;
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

Result<Executable*> PlanCache::find(Purpose purpose, const BatchView& batch) {
  const auto known = std::ranges::find_if(entries_, [&](const Entry& entry) {
    return entry.purpose == purpose && entry.data_count == batch.data.size() && has_types(batch, entry.types);
  });
  if (known != entries_.end()) {
    entries_.splice(entries_.begin(), entries_, known);
  } else {
    entries_.push_front(RP_TRY(build(purpose, batch)));
    if (entries_.size() > kMaxPlans) entries_.pop_back();
  }
  return &entries_.front().executable;
}

void PlanCache::forget_steps() {
  entries_.remove_if([](const Entry& entry) { return entry.purpose == Purpose::kStep; });
}

Result<PlanCache::Entry> PlanCache::build(Purpose purpose, const BatchView& batch) const {
  RP_TRY(check_inputs(model_.training, InputRole::kData, batch.data));
  const Program* loss = loss_for(model_, batch.targets);
  if (purpose != Purpose::kPredict) {
    RP_TRY(check_has_loss(model_));
    RP_TRY(check_inputs(loss != nullptr ? *loss : model_.training, InputRole::kTarget, batch.targets));
  }
  graph::Types types;
  std::vector<Shape> shapes;
  for (size_t i = 0; i < batch.data.size() + batch.targets.size(); ++i) {
    const TensorView& input = input_at(batch, i);
    shapes.emplace_back(input.shape.begin(), input.shape.end());
    types.push_back({graph::computed_as(input.dtype), shapes.back()});
  }
  compile::Plan plan = RP_TRY(make_plan(model_, workspace_, purpose, std::move(shapes), loss));
  for (const compile::PlanInput& input : plan.inputs) {
    if (input.index >= std::ssize(types))
      return invalid("the model's output depends on the target ", quote(input.name));
  }
  Executable executable = RP_TRY(Executable::create(std::move(plan), workspace_));
  return Entry{purpose, batch.data.size(), std::move(types), std::move(executable)};
}

}  // namespace redpoll::runtime
