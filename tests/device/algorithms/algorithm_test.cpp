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
  algorithm.device_state = {"own control"};
  algorithm.correction.formula = [](Value gradient, Value, Value drift, double) { return gradient + drift; };
  algorithm.reference = [size](const NamedTensors& weights, const NamedTensors* own) {
    Vector drift = elements<float>(weights.back().tensor);
    const Tensor* mine = own != nullptr ? find_tensor(*own, "own control") : nullptr;
    for (size_t i = 0; mine != nullptr && i < size; ++i) drift[i] -= mine->as<float>()[i];
    return drift;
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
    must(must(TaskRunner::create(model_)).run(task, *points(kExamples, device), {}, update));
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

  Algorithm& algorithm() { return algorithm_; }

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
  // The device's control variate moves by -change / rate - control, and the server's by the mean of that.
  fleet.algorithm().before_clipping = [&](std::span<float> change, std::span<const std::span<float>> state) {
    const std::span<const float> control = fleet.version.weights.back().tensor.as<float>();
    for (size_t i = 0; i < size; ++i) {
      change[size + i] = static_cast<float>(-change[i] / kRate - control[i]);
      state[0][i] += change[size + i];
    }
  };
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
