#include "device/algorithms/local_task.h"

#include <algorithm>

#include "engine/graph/ops.h"

namespace redpoll {
namespace {

bool is_trained(const StateTensor& state) { return state.kind == StateKind::kParameter && state.trainable; }

Tensor value_in(const Trainer& trainer, size_t index) {
  const Tensor& like = trainer.model().state[index].value;
  Tensor value(like.dtype(), like.shape());
  trainer.read_state(index, value);
  return value;
}

Result<size_t> index_of(const Model& model, std::string_view name) {
  const auto found = std::ranges::find(model.state, name, &StateTensor::name);
  if (found == model.state.end()) return invalid("the model lacks ", quote(name));
  return static_cast<size_t>(found - model.state.begin());
}

}  // namespace

Status LocalTask::start(const GradientCorrection& correction, std::span<const float> reference) {
  Optimizer optimizer = local.optimizer;
  optimizer.correction = correction;
  RP_TRY(trainer.reset_optimizer(optimizer));
  trainer.seed(key.with("dropout"));
  if (reference.empty()) return {};
  const std::vector<StateTensor>& state = trainer.model().state;
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kDifference || part.is_shared()) continue;
    const TensorView numbers{DType::kFloat32, state[part.state_index].value.shape(), reference.data()};
    trainer.write_reference(part.state_index, Tensor(numbers));
    reference = reference.subspan(part.size);
  }
  for (const size_t index : layout.private_indices) {
    if (is_trained(state[index]) && correction == offset_correction())
      trainer.write_reference(index, Tensor(DType::kFloat32, state[index].value.shape()));
  }
  return {};
}

Result<int64_t> LocalTask::descend(const GradientCorrection& correction, std::span<const float> reference) {
  RP_TRY(start(correction, reference));
  return take_steps(*this);
}

std::vector<float> LocalTask::parameters() const {
  std::vector<float> numbers(layout.trainable());
  size_t at = 0;
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kDifference || part.is_shared()) continue;
    const Tensor value = value_in(trainer, part.state_index);
    convert_elements(value.bytes().data(), value.dtype(), &numbers[at], DType::kFloat32, part.size);
    at += part.size;
  }
  return numbers;
}

NamedTensors LocalTask::weights() const {
  NamedTensors all;
  for (const UpdatePart& part : layout.parts) {
    if (part.kind != PartKind::kServed && !part.is_shared())
      all.push_back({part.name, value_in(trainer, part.state_index)});
  }
  return all;
}

Result<Tensor> LocalTask::read(std::string_view name) const {
  return value_in(trainer, RP_TRY(index_of(trainer.model(), name)));
}

Status LocalTask::write(const NamedTensors& tensors) { return write_tensors(trainer, tensors); }

Status write_tensors(Trainer& trainer, const NamedTensors& tensors) {
  for (const auto& [name, tensor] : tensors) {
    const size_t index = RP_TRY(index_of(trainer.model(), name));
    const Shape& shape = trainer.model().state[index].shape();
    if (tensor.shape() != shape)
      return invalid(quote(name), " has shape ", tensor.shape(), ", where the model has ", shape);
    trainer.write_state(index, tensor);
  }
  return {};
}

GradientCorrection offset_correction() {
  using graph::Value;
  return {.formula = [](Value gradient, Value, Value offset, double) { return gradient + offset; }};
}

double sgd_distance(const LocalTraining& local, int64_t steps) {
  const Optimizer& sgd = local.optimizer;
  double distance = 0;
  double velocity = 0;
  for (int64_t step = 0; step < steps; ++step) {
    const double gradient = 1 - local.proximal_mu * distance;
    const bool is_damped = step > 0 && sgd.momentum != 0;
    velocity = sgd.momentum * velocity + (is_damped ? 1 - sgd.dampening : 1) * gradient;
    distance += sgd.rate() * (sgd.nesterov ? gradient + sgd.momentum * velocity : velocity);
  }
  return distance;
}

std::span<float> own_vector(NamedTensors& own, std::string_view name, size_t size) {
  const Shape shape{static_cast<int64_t>(size)};
  auto found = std::ranges::find(own, name, &NamedTensor::name);
  if (found == own.end()) {
    own.push_back({std::string(name)});
    found = own.end() - 1;
  }
  if (found->tensor.shape() != shape || found->tensor.dtype() != DType::kFloat32)
    found->tensor = Tensor(DType::kFloat32, shape);
  return found->tensor.as<float>();
}

void update_own(NamedTensors& own, NamedTensors left) {
  if (left.empty()) return;
  for (NamedTensor& old : own) {
    if (!old.name.starts_with(kStrategyPrefix) && find_tensor(left, old.name) == nullptr)
      left.push_back(std::move(old));
  }
  own = std::move(left);
}

NamedTensors personal_weights(const NamedTensors& own) {
  NamedTensors weights;
  for (const auto& [name, tensor] : own) {
    if (name.starts_with(kPersonalPrefix)) weights.push_back({name.substr(kPersonalPrefix.size()), tensor});
  }
  return weights;
}

}  // namespace redpoll
