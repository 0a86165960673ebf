// FedNova (Wang et al., 2020). Under FedAvg, a device that takes more steps pulls the model further its way.
// Here each divides its change by its steps a_i, and the server multiplies the mean by the mean of a_i.
#include "device/algorithms/local_task.h"

namespace redpoll {
namespace {

// a_i, as the last of an update's values. Its unit is the work of a device with one batch, so that a change
// keeps a size that suits fixed point.
constexpr const char* kWork = "redpoll.shared.mean.work";

Status train_and_count(LocalTask& task) {
  const LocalTraining& local = task.local;
  const double distance = sgd_distance(local, RP_TRY(task.descend(algorithm_for(local).correction)));
  const double work = distance > 0 ? distance / sgd_distance(local, local.steps.value_or(local.epochs)) : 1;
  return task.write({{kWork, Tensor::of<float>({1}, {static_cast<float>(work)})}});
}

void normalise(Update& update, NamedTensors& /*own*/) {
  const float work = update.values.empty() ? 1 : update.values.back();
  for (float& change : update.differences) change /= work;
}

}  // namespace

void add_fednova(Algorithm& algorithm) {
  algorithm.train = train_and_count;
  algorithm.before_clipping.push_back(normalise);
}

void add_fednova_server(Algorithm& algorithm) {
  algorithm.prepare_model = [](Model& model) -> Status {
    add_shared_tensor(model, kWork, Tensor::of<float>({1}, {1}));
    return {};
  };
  algorithm.server_step = [move_weights = std::move(algorithm.server_step)](ServerRound& round) {
    round.scale *= round.totals.values.back() / round.totals.weight;
    return move_weights(round);
  };
}

}  // namespace redpoll
