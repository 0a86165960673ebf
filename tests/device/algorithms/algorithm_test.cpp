#include "device/algorithms/algorithm.h"

#include <cmath>

#include "device/data/samples.h"
#include "device/task/task.h"

namespace redpoll {
namespace {

using Vector = std::vector<float>;

constexpr double kRate = 0.5;
constexpr int64_t kExamples = 8;

const LocalTraining kOneStep{.batching = {.batch_size = kExamples}, .optimizer = {.learning_rate = kRate}};

Vector change_after(const LocalTraining& local, const TaskHooks& hooks = {}) {
  const auto model = std::make_shared<const Model>(builtin("xor"));
  TaskRunner runner = must(TaskRunner::create(model));
  const Task task{.weights = std::make_shared<const NamedTensors>(weights_of(*model, runner.layout())),
                  .local = local};
  Update update;
  must(runner.run(task, *points(kExamples, 0), hooks, update));
  return update.differences;
}

TEST(Algorithm, FedProxPullsTheSecondStepBackTowardsTheStart) {
  constexpr double kMu = 0.8;
  LocalTraining two_steps = kOneStep;
  two_steps.epochs = 2;
  const Vector first = change_after(kOneStep);
  const Vector plain = change_after(two_steps);
  two_steps.proximal_mu = kMu;
  const Vector pulled = change_after(two_steps);
  ASSERT_NE(pulled, plain);
  for (size_t i = 0; i < first.size(); ++i)
    EXPECT_NEAR(pulled[i], plain[i] - kRate * kMu * first[i], 1e-6) << i;
}

TEST(Algorithm, StepsGoOnThroughAsManyEpochsAsTheyNeed) {
  LocalTraining local{.steps = 7, .batching = {.batch_size = 3}};
  std::vector<int64_t> epochs;
  change_after(local, {.on_step = [&](const StepReport& report) { epochs.push_back(report.epoch); }});
  EXPECT_EQ(epochs, (std::vector<int64_t>{0, 0, 0, 1, 1, 1, 2}));
  local.steps = 6;
  EXPECT_EQ(change_after(local), change_after({.epochs = 2, .batching = local.batching}));
}

TEST(Algorithm, TheDistanceOfSgdHasTheClosedFormsOfFedNovasPaper) {
  constexpr int kSteps = 20;
  constexpr double kRho = 0.9;
  constexpr double kMu = 0.3;
  LocalTraining local = kOneStep;
  EXPECT_DOUBLE_EQ(sgd_distance(local, kSteps), kRate * kSteps);
  local.optimizer.momentum = kRho;
  EXPECT_NEAR(sgd_distance(local, kSteps),
              kRate * (kSteps - kRho * (1 - std::pow(kRho, kSteps)) / (1 - kRho)) / (1 - kRho), 1e-9);
  local = kOneStep;
  local.proximal_mu = kMu;
  EXPECT_NEAR(sgd_distance(local, kSteps), (1 - std::pow(1 - kRate * kMu, kSteps)) / kMu, 1e-9);
}

}  // namespace
}  // namespace redpoll
