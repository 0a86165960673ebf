// SCAFFOLD (Karimireddy et al., 2020), with option II. Each device has a control variate c_i, which is its
// mean gradient in its last task, and the server has their mean c. A device adds c - c_i to each gradient,
// and so does not drift towards its own optimum.
#include <algorithm>

#include "device/algorithms/local_task.h"

namespace redpoll {
namespace {

constexpr const char* kControl = "redpoll.shared.control";  // c, the last of an update's differences
constexpr const char* kOwnControl = "redpoll.control";      // c_i
// How often c has been set to zero again. A device that sees a new count does the same with c_i.
constexpr const char* kRestarts = "redpoll.shared.restarts";
constexpr const char* kOwnRestarts = "redpoll.restarts";
constexpr const char* kWeights = "redpoll.scaffold";  // on the server; see `move_control`

Status train_with_controls(LocalTask& task) {
  const std::vector<float> x = task.parameters();
  const Tensor restarts = RP_TRY(task.read(kRestarts));
  Tensor control = RP_TRY(task.read(kControl));
  if (control.dtype() != DType::kFloat32 || control.size() != std::ssize(x))
    return invalid("the model's control variate does not fit its parameters");
  const std::span<float> c = control.as<float>();
  const Tensor* known = find_tensor(task.own, kOwnRestarts);
  if (known == nullptr || *known != restarts) task.own = {{kOwnRestarts, restarts}};

  std::vector<float> offset(x.size());
  std::ranges::transform(c, own_vector(task.own, kOwnControl, x.size()), offset.begin(), std::minus());
  const double distance = sgd_distance(task.local, RP_TRY(task.descend(offset_correction(), offset)));
  if (distance == 0) return {};

  // The paper has c_i+ - c_i = (x - y) / (K * rate) - c. That comes up as the change of c.
  const std::vector<float> y = task.parameters();
  for (size_t i = 0; i < c.size(); ++i) c[i] = static_cast<float>((x[i] - y[i]) / distance);
  return task.write({{kControl, std::move(control)}});
}

// With the change as the server will get it, so that c stays the mean of all c_i.
void move_own_control(Update& sent, NamedTensors& own) {
  const Tensor* held = find_tensor(own, kOwnControl);
  const size_t size =
      held != nullptr ? std::min(static_cast<size_t>(held->size()), sent.differences.size()) : 0;
  const std::span<float> control = own_vector(own, kOwnControl, size);
  std::ranges::transform(control, std::span(sent.differences).last(size), control.begin(), std::plus());
}

Tensor& tensor_named(NamedTensors& weights, const char* name) {
  return std::ranges::find(weights, name, &NamedTensor::name)->tensor;
}

// c is the weighted sum of all c_i over the whole population's weight. Where devices weigh the same, this is
// the paper's c + |S| / N * (the mean change). Otherwise that weight is estimated from all updates so far.
void move_control(ServerRound& round, Tensor& control) {
  if (find_tensor(round.kept, kWeights) == nullptr)
    round.kept.push_back({kWeights, Tensor(DType::kFloat64, {3})});
  const std::span<double> kept = tensor_named(round.kept, kWeights).as<double>();
  const double weight_so_far = kept[0] += round.totals.weight;
  const double updates_so_far = kept[1] += static_cast<double>(round.counts.updates);
  const double whole = static_cast<double>(round.counts.population) * weight_so_far / updates_so_far;
  const double whole_before = std::exchange(kept[2], whole);
  for (size_t i = round.layout.differences - static_cast<size_t>(control.size());
       float& c : control.as<float>())
    c = static_cast<float>((whole_before * c + round.totals.differences[i++]) / whole);
}

}  // namespace

void add_scaffold(Algorithm& algorithm) {
  algorithm.correction = offset_correction();
  algorithm.train = train_with_controls;
  algorithm.device_vectors = 6;  // x, y, c, the offset, and c_i before and after
  algorithm.after_compression = move_own_control;
}

void add_scaffold_server(Algorithm& algorithm) {
  algorithm.prepare_model = [](Model& model) -> Status {
    const auto size = static_cast<int64_t>(update_layout(model, {}).differences);
    add_shared_tensor(model, kRestarts, Tensor(DType::kFloat32, {1}), StateKind::kServed);
    add_shared_tensor(model, kControl, Tensor(DType::kFloat32, {size}));
    return {};
  };
  algorithm.server_step = [move_weights = std::move(algorithm.server_step)](ServerRound& round) -> Status {
    Tensor control = tensor_named(round.weights, kControl);
    RP_TRY(move_weights(round));
    move_control(round, control);
    tensor_named(round.weights, kControl) = std::move(control);
    return {};
  };
  algorithm.start_afresh = [](NamedTensors& weights) {
    std::ranges::fill(tensor_named(weights, kControl).as<float>(), 0.0F);
    ++tensor_named(weights, kRestarts).as<float>()[0];
  };
}

}  // namespace redpoll
