#include "engine/runtime/trainer.h"

#include <algorithm>
#include <cmath>
#include <list>
#include <map>
#include <tuple>

#include "engine/runtime/planning.h"
#include "engine/runtime/prefix_cache.h"

namespace redpoll {
namespace {

using graph::Role;
using runtime::Executable;
using runtime::Purpose;

// Room for every short last batch and many sequence lengths, while memory stays bounded for any stream of
// shapes.
constexpr size_t kMaxPlans = 128;
// An instruction with its kernel, as measured on 64-bit Linux.
constexpr int64_t kInstructionBytes = 2000;

float loss_of(const Executable& executable) {
  const auto& outcomes = executable.plan().outcomes;
  return executable.outcome(*std::ranges::find(outcomes, Role::kLoss, &compile::PlanOutcome::role))
      .as<float>()[0];
}

std::vector<Tensor> outputs_of(const Executable& executable, const Model& model) {
  const auto declared =
      outputs_of(model.evaluation ? *model.evaluation : model.training, OutputRole::kOutput);
  std::vector<Tensor> outputs;
  for (const compile::PlanOutcome& outcome : executable.plan().outcomes) {
    if (outcome.role == Role::kOutput && outputs.size() < declared.size()) {
      outputs.emplace_back(executable.outcome(outcome), declared[outputs.size()]->spec.dtype);
    }
  }
  return outputs;
}

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  const auto middle = values.begin() + std::ssize(values) / 2;
  std::nth_element(values.begin(), middle, values.end());
  return *middle;
}

}  // namespace

OptionList options_of(StepOptions& options) {
  return {
      {"precision", ChoiceField(&options.precision), {}, "Integer products with a reduced base, or floats"},
      {"memory_ceiling", IntegerField{&options.memory_ceiling}, {}, "The most bytes of private memory"}};
}

class Trainer::Engine {
 public:
  // An executable, with the purpose and the batch that it was compiled for.
  struct CachedPlan {
    Purpose purpose;
    size_t data_count;
    graph::Types types;  // of the data, then the targets
    Executable executable;
    GradientCorrection correction;  // of a step; an algorithm may go back and forth between two

    bool serves(Purpose wanted, const BatchView& batch) const {
      if (wanted != purpose || batch.data.size() != data_count || batch.size() != types.size()) return false;
      for (size_t i = 0; i < types.size(); ++i) {
        if (graph::computed_as(batch[i].dtype) != types[i].dtype ||
            !std::ranges::equal(batch[i].shape, types[i].shape))
          return false;
      }
      return true;
    }
  };

  Engine(std::shared_ptr<const Model> shared_model, runtime::Workspace own_workspace)
      : model(std::move(shared_model)), workspace(std::move(own_workspace)) {}

  // Compiles only if these shapes have not been seen. The executable is valid until the next call.
  Result<Executable*> executable_for(Purpose purpose, const BatchView& batch) {
    const GradientCorrection correction =
        is_step(purpose) ? workspace.optimizer.settings().correction : GradientCorrection();
    const auto known = std::ranges::find_if(plans, [&](const CachedPlan& plan) {
      return plan.correction == correction && plan.serves(purpose, batch);
    });
    if (known != plans.end()) {
      plans.splice(plans.begin(), plans, known);
      return &known->executable;
    }
    Executable executable = RP_TRY(make_executable(*model, workspace, purpose, batch));
    graph::Types types;
    for (size_t i = 0; i < batch.size(); ++i)
      types.push_back(
          {graph::computed_as(batch[i].dtype), Shape(batch[i].shape.begin(), batch[i].shape.end())});
    plans.push_front({purpose, batch.data.size(), std::move(types), std::move(executable), correction});
    forget_old_plans();
    return &plans.front().executable;
  }

  void forget_old_plans() {
    size_t count = 0;
    int64_t bytes = 0;
    for (const CachedPlan& cached : plans) {
      const compile::Plan& plan = cached.executable.plan();
      if (count >= 2) bytes += std::ssize(plan.steps) * kInstructionBytes + plan.constant_bytes;
      if (count == kMaxPlans || bytes > max_plan_bytes) break;
      ++count;
    }
    while (plans.size() > count) plans.pop_back();
  }

  Result<Executable*> run(Purpose purpose, const BatchView& batch, std::span<double> seconds = {}) {
    Executable* executable = RP_TRY(executable_for(purpose, batch));
    workspace.random = key.with(steps);
    if (is_step(purpose))
      workspace.optimizer.prepare_step(workspace.state.trainable_floats(), workspace.tables);
    RP_TRY(executable->run(batch, seconds));
    if (is_step(purpose)) {
      workspace.optimizer.finish_step();
      ++steps;
    }
    return executable;
  }

  // Null if that tensor is none.
  runtime::Table* table_at(size_t index) {
    const auto found = std::ranges::find(workspace.tables, index, &runtime::Table::index);
    return found == workspace.tables.end() ? nullptr : &*found;
  }

  void copy_weights_to_references() {
    if (!workspace.optimizer.settings().correction) return;
    const int64_t bytes = workspace.state.trainable_bytes();
    workspace.references.reserve(bytes);
    std::copy_n(workspace.state.data(), bytes, workspace.references.data());
  }

  std::shared_ptr<const Model> model;
  runtime::Workspace workspace;
  std::list<CachedPlan> plans;  // the most recently used first
  int64_t max_plan_bytes = std::numeric_limits<int64_t>::max();
  std::optional<runtime::PrefixCache> prefix;
  RandomKey key;
  uint64_t steps = 0;  // since the key was set
  // Caches `Trainer::evaluation_bytes`, by loss and batch shapes.
  std::map<std::pair<const Program*, std::vector<Shape>>, int64_t> evaluation_bytes;
};

Result<Trainer> Trainer::create(std::shared_ptr<const Model> model, const Optimizer& optimizer) {
  RP_TRY(validate(optimizer));
  runtime::Workspace workspace = RP_TRY(runtime::make_workspace(*model));
  Trainer trainer(std::make_unique<Engine>(std::move(model), std::move(workspace)));
  RP_TRY(trainer.reset_optimizer(optimizer));
  return trainer;
}

Trainer::Trainer(std::unique_ptr<Engine> engine) : engine_(std::move(engine)) {}
Trainer::Trainer(Trainer&&) noexcept = default;
Trainer& Trainer::operator=(Trainer&&) noexcept = default;
Trainer::~Trainer() = default;

const std::shared_ptr<const Model>& Trainer::shared_model() const { return engine_->model; }

Result<float> Trainer::step(const BatchView& batch) {
  return loss_of(*RP_TRY(engine_->run(Purpose::kStep, batch)));
}

Result<float> Trainer::step(const BatchView& batch, std::span<const int64_t> examples) {
  std::optional<runtime::PrefixCache>& cache = engine_->prefix;
  if (!cache || examples.empty()) return step(batch);
  Executable& prefix = *RP_TRY(engine_->executable_for(Purpose::kPrefix, batch));
  if (!cache->suits(prefix, std::ssize(examples))) return step(batch);
  if (!cache->has_all(examples)) {
    RP_TRY(prefix.run(batch));
    cache->store(prefix, examples);
  }
  return loss_of(*RP_TRY(
      engine_->run(Purpose::kStepAfterPrefix, {batch.data, batch.targets, cache->fetch(prefix, examples)})));
}

void Trainer::keep_prefix(int64_t examples, int64_t max_bytes) {
  engine_->prefix.reset();
  if (max_bytes > 0) engine_->prefix.emplace(examples, max_bytes);
}

void Trainer::keep_plans(int64_t max_bytes) { engine_->max_plan_bytes = max_bytes; }

Result<Gradients> Trainer::gradients(const BatchView& batch) {
  const Executable* executable = RP_TRY(engine_->run(Purpose::kGradients, batch));
  std::vector<compile::PlanOutcome> outcomes = executable->plan().outcomes;
  std::ranges::sort(outcomes, {}, &compile::PlanOutcome::state);
  Gradients result{loss_of(*executable), {}};
  for (const compile::PlanOutcome& outcome : outcomes) {
    if (outcome.role != Role::kGradient) continue;
    result.tensors.push_back({model().state[outcome.state].name, Tensor(executable->outcome(outcome))});
  }
  return result;
}

Result<std::vector<Tensor>> Trainer::predict(std::span<const TensorView> data) {
  return outputs_of(*RP_TRY(engine_->run(Purpose::kPredict, {data, {}})), model());
}

Result<Evaluation> Trainer::evaluate(const BatchView& batch) {
  const Executable* executable = RP_TRY(engine_->run(Purpose::kEvaluate, batch));
  return Evaluation{loss_of(*executable), outputs_of(*executable, model())};
}

Result<int64_t> Trainer::evaluation_bytes(const BatchView& batch) {
  const std::pair key(loss_for(model(), batch.targets), runtime::shapes_of(batch));
  if (engine_->evaluation_bytes.contains(key)) return engine_->evaluation_bytes[key];
  const bool can_score = has_loss(model()) && batch.targets.size() == target_inputs(model()).size();
  const Purpose purpose = can_score ? Purpose::kEvaluate : Purpose::kPredict;
  const compile::Plan plan =
      RP_TRY(make_plan(model(), engine_->workspace, purpose, key.second, key.first, 1));
  int64_t bytes = plan.arena_bytes + plan.constant_bytes;
  for (const compile::PlanOutcome& outcome : plan.outcomes) bytes += outcome.access.bytes();
  return engine_->evaluation_bytes[key] = bytes;
}

NamedTensors Trainer::state_dict() const {
  NamedTensors tensors;
  for (size_t index = 0; index < model().state.size(); ++index) {
    const StateTensor& state = model().state[index];
    if (!state.in_state_dict()) continue;
    const runtime::StateStore& store = engine_->workspace.state;
    const bool is_shared = store.base_address(index) != nullptr;  // and so replaces the tensor
    tensors.push_back({state.name, is_shared ? Tensor() : Tensor(state.dtype(), state.shape())});
    store.read(index, tensors.back().tensor);
    for (const std::string& alias : state.aliases) tensors.push_back({alias, tensors.back().tensor});
  }
  return tensors;
}

void Trainer::read_state(size_t index, Tensor& out) const {
  RP_CHECK(out.shape() == model().state[index].shape());
  engine_->workspace.state.read(index, out);
}

void Trainer::write_state(size_t index, const Tensor& value) {
  RP_CHECK(value.shape() == model().state[index].shape());
  if (engine_->workspace.state.write(index, value)) engine_->plans.clear();
  if (runtime::Table* table = engine_->table_at(index)) table->written.add_all();
}

void Trainer::write_table(size_t index, const Tensor& value,
                          std::optional<std::span<const int32_t>> differing) {
  runtime::Table* table = engine_->table_at(index);
  if (table == nullptr || table->written.has_all() || !differing || value.dtype() != DType::kFloat32) {
    write_state(index, value);
  } else {
    RP_CHECK(value.size() == table->size);
    const float* given = value.as<float>().data();
    for (const std::span<const int32_t> rows : {table->written.rows(), *differing}) {
      for (const int64_t row : rows)
        std::copy_n(given + row * table->row_size, table->row_size, table->weights + row * table->row_size);
    }
  }
  if (table != nullptr) table->written.clear();
}

std::optional<WrittenRows> Trainer::written_rows(size_t index) {
  runtime::Table* table = engine_->table_at(index);
  if (table == nullptr || table->written.has_all()) return std::nullopt;
  table->written.sort();
  return WrittenRows{table->written.rows(), table->weights};
}

void Trainer::write_reference(size_t index, const Tensor& value) {
  runtime::Workspace& workspace = engine_->workspace;
  const StateTensor& weight = model().state[index];
  RP_CHECK(workspace.optimizer.settings().correction && weight.trainable &&
           value.shape() == weight.value.shape());
  workspace.state.write(index, value, workspace.references.data());
}

Status Trainer::load_state_dict(const NamedTensors& tensors) {
  const std::vector<const Tensor*> matched = RP_TRY(match_state_dict(model(), tensors));
  for (size_t index = 0; index < matched.size(); ++index) {
    if (matched[index] != nullptr) write_state(index, *matched[index]);
  }
  engine_->copy_weights_to_references();
  return {};
}

Status Trainer::reset_optimizer(const Optimizer& optimizer) {
  RP_TRY(validate(optimizer));
  runtime::OptimizerState& state = engine_->workspace.optimizer;
  const auto compiled_in = [&] { return std::tuple(state.is_linear(), state.settings().max_gradient_norm); };
  const auto before = compiled_in();
  state.reset(optimizer);
  if (compiled_in() != before)
    engine_->plans.remove_if([](const Engine::CachedPlan& plan) { return is_step(plan.purpose); });
  for (size_t index = 0; index < model().state.size(); ++index) {
    const StateTensor& tensor = model().state[index];
    if (tensor.kind == StateKind::kTransient) engine_->workspace.state.write(index, tensor.value);
  }
  engine_->copy_weights_to_references();
  return {};
}

Status Trainer::set_learning_rate(double learning_rate) {
  // A schedule may call this at every step, so the table of options is built only to word an error.
  if (!std::isfinite(learning_rate) || learning_rate < 0) return validate({.learning_rate = learning_rate});
  engine_->workspace.optimizer.set_learning_rate(learning_rate);
  return {};
}

Status Trainer::set_threads(int count) {
  if (count < 0) return invalid("threads must be at least 1, or 0 for the fast cores, but is ", count);
  engine_->plans.clear();
  allow_threads(engine_->workspace, count);
  return {};
}

void Trainer::set_step_options(const StepOptions& options) {
  if (options == engine_->workspace.options) return;
  engine_->workspace.options = options;
  engine_->plans.clear();
  engine_->workspace.arena = {};
}

void Trainer::seed(RandomKey key) {
  engine_->key = key;
  engine_->steps = 0;
}

Result<StepProfile> Trainer::profile(const BatchView& batch, int repeats) {
  const Executable* executable = RP_TRY(engine_->executable_for(Purpose::kStep, batch));
  StepProfile profile = describe(model(), *executable, engine_->workspace);
  std::vector<std::vector<double>> samples(profile.kernels.size());
  std::vector<double> seconds(profile.kernels.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    RP_TRY(engine_->run(Purpose::kStep, batch, seconds));
    for (size_t i = 0; i < seconds.size(); ++i) samples[i].push_back(seconds[i]);
  }
  for (size_t i = 0; i < samples.size(); ++i) profile.kernels[i].seconds = median(samples[i]);
  return profile;
}

}  // namespace redpoll
