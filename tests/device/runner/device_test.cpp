#include <cmath>

#include "device/data/samples.h"
#include "device/task/scoring.h"
#include "device/task/task.h"
#include "engine/model/layers.h"
#include "engine/model/losses.h"
#include "engine/model/trainable.h"

namespace redpoll {
namespace {

std::shared_ptr<const Model> shared(Model model) { return std::make_shared<const Model>(std::move(model)); }

Model with_dropout() {
  Model model = build_model(nn::sequential({nn::linear(16), nn::relu(), nn::dropout(0.5), nn::linear(2)}),
                            {.name = "small", .input_shape = {2}});
  must(set_loss(model, "cross_entropy"));
  return model;
}

Task task_for(const Model& model) {
  return {1,
          "phone",
          3,
          std::make_shared<const NamedTensors>(weights_of(model, must(find_update_layout(model)))),
          {.epochs = 2, .batching = {.batch_size = 4}, .optimizer = {.momentum = 0.9}}};
}

Update run(TaskRunner& runner, const Task& task, const Dataset& dataset, const TaskHooks& hooks = {}) {
  Update update;
  must(runner.run(task, dataset, hooks, update));
  return update;
}

TEST(Task, DependsOnItsOwnFieldsAndNotOnEarlierTasks) {
  const auto model = shared(with_dropout());
  const auto data = points(10);
  TaskRunner runner = must(TaskRunner::create(model));
  const Task task = task_for(*model);
  const Update first = run(runner, task, *data);

  std::vector<Task> others(3, task);
  others[0].seed = 2;
  others[1].device = "tablet";
  others[2].version = 4;
  for (const Task& other : others) EXPECT_NE(run(runner, other, *data).differences, first.differences);
  run(runner, task, *points(7, 1));
  EXPECT_EQ(run(runner, task, *data).differences, first.differences);
  EXPECT_EQ(first.examples, 10);
}

TEST(Task, UploadsNewMinusOldOfTrainableParametersOnly) {
  Model model = builtin("xor");
  must(set_trainable(model, std::vector<std::string>{"linear2.bias"}));
  TaskRunner runner = must(TaskRunner::create(shared(model)));
  const Task task = task_for(model);
  const Update update = run(runner, task, *points(10));
  const NamedTensors after = runner.trainer().state_dict();
  const auto bias = [](const NamedTensors& state) {
    return find_tensor(state, "linear2.bias")->as<float>()[1];
  };
  EXPECT_EQ(task.weights->size(), 1);
  ASSERT_EQ(update.differences.size(), 2);
  EXPECT_NE(update.differences[1], 0);
  EXPECT_EQ(update.differences[1], bias(after) - bias(*task.weights));
}

TEST(Task, ReportsEachStepAndStopsWhenCancelled) {
  const auto model = shared(builtin("xor"));
  TaskRunner runner = must(TaskRunner::create(model));
  std::vector<int64_t> sizes;
  TaskHooks hooks{.on_step = [&](const StepReport& report) { sizes.push_back(report.examples); }};
  run(runner, task_for(*model), *points(10), hooks);
  EXPECT_EQ(sizes, (std::vector<int64_t>{4, 4, 2, 4, 4, 2}));

  sizes.clear();
  hooks.cancelled = [&] { return sizes.size() == 2; };
  Update update;
  EXPECT_EQ(runner.run(task_for(*model), *points(10), hooks, update).error().kind, ErrorKind::kCancelled);
  EXPECT_EQ(sizes.size(), 2);
}

TEST(Task, RefusesDataThatGivesNoStep) {
  const auto model = shared(builtin("xor"));
  TaskRunner runner = must(TaskRunner::create(model));
  Task task = task_for(*model);
  task.local.batching.drop_last = true;
  Update update;
  EXPECT_TRUE(fails_with(runner.run(task, *points(0), {}, update), {"no examples"}));
  EXPECT_TRUE(fails_with(runner.run(task, *points(3), {}, update), {"3 examples", "batch of 4"}));
}

TEST(Task, RefusesWeightsOfAnotherModel) {
  const auto model = shared(builtin("xor"));
  TaskRunner runner = must(TaskRunner::create(model));
  NamedTensors weights = *task_for(*model).weights;
  weights[1].tensor = Tensor(DType::kFloat32, {5});
  EXPECT_TRUE(fails_with(runner.load(weights), {"'linear1.bias' of shape [5]", "shape [4]"}));
  weights.pop_back();
  EXPECT_TRUE(fails_with(runner.load(weights), {"3 weights", "4"}));
}

TEST(Task, LeavesOutBatchesThatAreTooShortOrHaveNoLabel) {
  const auto model = shared(builtin("xor"));
  TaskRunner runner = must(TaskRunner::create(model));
  Task task = task_for(*model);
  task.local = {.batching = {.batch_size = 2, .shuffle = false, .smallest = 2}};
  const auto labelled = [](const std::vector<int64_t>& labels) {
    return dataset_of(Tensor(DType::kFloat32, {std::ssize(labels), 2}),
                      Tensor::of({std::ssize(labels)}, labels));
  };
  int steps = 0;
  const Update update = run(runner, task, *labelled({kIgnoredLabel, kIgnoredLabel, 1, kIgnoredLabel, 0}),
                            {.on_step = [&](const StepReport&) { ++steps; }});
  EXPECT_EQ(steps, 1);
  EXPECT_TRUE(std::isfinite(update.loss));
  EXPECT_EQ(run(runner, task, *labelled({kIgnoredLabel, kIgnoredLabel})).examples, 0);
}

TEST(Task, RecoversFromDivergence) {
  const auto model = shared(with_dropout());
  TaskRunner runner = must(TaskRunner::create(model));
  const Task task = task_for(*model);
  const Update before = run(runner, task, *points(20));
  Task wild = task;
  wild.local.optimizer = {.learning_rate = 1e30, .momentum = 0.9};
  EXPECT_FALSE(std::isfinite(run(runner, wild, *points(20)).loss));
  EXPECT_EQ(run(runner, task, *points(20)).differences, before.differences);
}

TEST(Scoring, AgreesWithOneExampleAtATimeAlsoWhenBatchesArePadded) {
  const auto data = points(75);
  Trainer trainer = must(Trainer::create(shared(builtin("xor"))));
  Score expected;
  for (int64_t row = 0; row < data->size(); ++row) expected += must(score_examples(trainer, *data, row, 1));

  Model picky = builtin("xor");
  picky.training.symbols[0].min = picky.training.symbols[0].example = 20;
  Trainer padding = must(Trainer::create(shared(picky)));
  for (Trainer* scorer : {&trainer, &padding}) {
    const Score score = must(score_examples(*scorer, *data, 0, data->size()));
    EXPECT_EQ(score.labels, 75);
    EXPECT_EQ(score.correct, expected.correct);
    EXPECT_NEAR(score.loss(), expected.loss(), 1e-6);
  }
}

}  // namespace
}  // namespace redpoll
