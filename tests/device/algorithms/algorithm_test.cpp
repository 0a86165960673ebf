#include "device/algorithms/algorithm.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "device/algorithms/prepare_update.h"
#include "device/data/samples.h"
#include "device/task/task.h"
#include "engine/graph/ops.h"

namespace redpoll {
namespace {

using Vector = std::vector<float>;

constexpr double kRate = 0.5;
constexpr int64_t kExamples = 8;

// SCAFFOLD (Karimireddy et al., 2020) for tasks of one step. It uses every kind of hook that no built-in
// algorithm does. The control variate follows the `size` weights in each vector.
Algorithm scaffold(size_t size) {
  using graph::Value;
  Algorithm algorithm = algorithm_for({});
  algorithm.shared_tensors = {"control"};
  algorithm.device_state = {"own control", "server control"};
  algorithm.correction.formula = [](Value gradient, Value, Value drift, double) { return gradient + drift; };
  algorithm.reference = [size](const NamedTensors& weights, const DeviceState& state) {
    Vector drift = elements<float>(weights.back().tensor);
    std::ranges::copy(drift, state[1].begin());
    for (size_t i = 0; i < size; ++i) drift[i] -= state[0][i];
    return drift;
  };
  // The device's control variate moves by -change / rate - control, and the server's by the mean of that.
  algorithm.before_clipping = [size](std::span<float> change, const DeviceState& state) {
    for (size_t i = 0; i < size; ++i) {
      change[size + i] = static_cast<float>(-change[i] / kRate - state[1][i]);
      state[0][i] += change[size + i];
    }
  };
  return algorithm;
}

// A fleet of two devices, each of which takes one step on all its examples.
class Fleet {
 public:
  Fleet(Algorithm algorithm, LocalTraining local) : algorithm_(std::move(algorithm)), local_(local) {
    Model model = builtin("xor");
    add_shared_tensors(algorithm_, model);
    layout = must(find_update_layout(model));
    version.weights = weights_of(model, layout);
    model_ = std::make_shared<const Model>(std::move(model));
  }

  Update train(size_t device, const Algorithm& algorithm) {
    const Task task{.weights = std::make_shared<const NamedTensors>(version.weights),
                    .local = local_,
                    .own = std::make_shared<const NamedTensors>(own_[device]),
                    .algorithm = &algorithm};
    Update update;
    TaskRunner runner = must(TaskRunner::create(model_));
    must(runner.run(task, *points(kExamples, device), {}, update));
    if (algorithm.reference) own_[device] = runner.private_tensors();
    return update;
  }

  void run_round() {
    UpdateSum sum = empty_sum(layout);
    for (size_t device = 0; device < own_.size(); ++device) {
      Update update = train(device, algorithm_);
      ASSERT_FALSE(prepare_update(update, algorithm_, {}, layout, RandomKey(), own_[device]).fault);
      accumulate(sum, update, layout, 1);
    }
    version = take_server_step(algorithm_, layout, std::move(version), totals_of(sum), 1);
  }

  const Algorithm& algorithm() const { return algorithm_; }

  UpdateLayout layout;
  ServerStep version;

 private:
  Algorithm algorithm_;
  LocalTraining local_;
  std::shared_ptr<const Model> model_;
  std::array<NamedTensors, 2> own_;
};

const LocalTraining kOneStep{.batching = {.batch_size = kExamples}, .optimizer = {.learning_rate = kRate}};

TEST(Algorithm, TheHooksAreEnoughForScaffold) {
  const size_t size = must(find_update_layout(builtin("xor"))).differences;
  Fleet fleet(scaffold(size), kOneStep);
  ASSERT_EQ(fleet.layout.differences, 2 * size);
  const Algorithm fedavg = algorithm_for({});
  const auto gradient = [&](size_t device) {
    Vector change = fleet.train(device, fedavg).differences;
    for (float& number : change) number /= -kRate;
    return change;
  };

  const std::array first = {gradient(0), gradient(1)};
  fleet.run_round();
  const Vector control = elements<float>(fleet.version.weights.back().tensor);
  const Vector second = gradient(0);
  const Vector corrected = fleet.train(0, fleet.algorithm()).differences;
  double largest_correction = 0;
  for (size_t i = 0; i < size; ++i) {
    EXPECT_NEAR(control[i], (first[0][i] + first[1][i]) / 2, 1e-5) << i;
    EXPECT_NEAR(corrected[i], -kRate * (second[i] - first[0][i] + control[i]), 1e-5) << i;
    largest_correction = std::max<double>(largest_correction, std::fabs(control[i] - first[0][i]));
  }
  EXPECT_GT(largest_correction, 1e-2);
  const Vector other = gradient(1);
  fleet.run_round();
  for (size_t i = 0; const float next : elements<float>(fleet.version.weights.back().tensor)) {
    EXPECT_NEAR(next, (second[i] + other[i]) / 2, 1e-5) << i;
    ++i;
  }

  Model result = builtin("xor");
  const size_t tensors = result.state.size();
  add_shared_tensors(fleet.algorithm(), result);
  set_weights(result, fleet.layout, fleet.version.weights);
  EXPECT_EQ(result.state.size(), tensors);
}

TEST(Algorithm, FedProxPullsTheSecondStepBackTowardsTheStart) {
  constexpr double kMu = 0.8;
  LocalTraining two_steps = kOneStep;
  two_steps.epochs = 2;
  const Algorithm fedavg = algorithm_for({});
  const Vector first = Fleet(fedavg, kOneStep).train(0, fedavg).differences;
  Fleet fleet(fedavg, two_steps);
  const Vector plain = fleet.train(0, fedavg).differences;
  const Vector pulled = fleet.train(0, algorithm_for({.proximal_mu = kMu})).differences;
  ASSERT_NE(pulled, plain);
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_NEAR(pulled[i], plain[i] - kRate * kMu * first[i], 1e-6) << i;
}

}  // namespace
}  // namespace redpoll
