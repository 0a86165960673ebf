// The trainer's promises about memory, failure and repeatability. Its numbers are compared with PyTorch in
// tests/python.
#include "engine/runtime/trainer.h"

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "engine/graph/ops.h"
#include "engine/model/builtin.h"
#include "support/expect.h"

namespace {

std::atomic<size_t> allocations;

void* counted(size_t bytes, size_t alignment) {
  ++allocations;
  void* memory = std::aligned_alloc(alignment, (bytes / alignment + 1) * alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

// The other forms of new and delete call these.
void* operator new(size_t bytes) { return counted(bytes, alignof(std::max_align_t)); }
void* operator new(size_t bytes, std::align_val_t alignment) {
  return counted(bytes, static_cast<size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, size_t /*bytes*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }

namespace redpoll {
namespace {

const Optimizer kMomentum{.learning_rate = 0.01, .momentum = 0.9};

graph::Value pull_to_reference(graph::Value gradient, graph::Value weight, graph::Value reference,
                               double strength) {
  return gradient + strength * (weight - reference);
}

Trainer trainer_of(std::string_view name, const Optimizer& optimizer = kMomentum) {
  return must(Trainer::create(std::make_shared<Model>(must(builtin_model(name, 1))), optimizer));
}

struct Examples {
  Examples(const Model& model, int64_t count) : labels(DType::kInt64, {count}) {
    Shape shape = example_shape(model.training, data_inputs(model)[0].input->spec);
    shape[0] = count;
    images = Tensor(DType::kFloat32, shape);
    Random random{RandomKey(count)};
    for (float& pixel : images.as<float>()) pixel = static_cast<float>(random.uniform());
    for (int64_t& label : labels.as<int64_t>()) label = static_cast<int64_t>(random.below(2));
    views = {images.view(), labels.view()};
  }
  Examples(const Examples&) = delete;
  Examples& operator=(const Examples&) = delete;

  BatchView batch() const { return {std::span(views).first(1), std::span(views).last(1)}; }

  Tensor images;
  Tensor labels;
  std::vector<TensorView> views;
};

TEST(Trainer, AllocatesNothingAfterTheFirstStepAtAShape) {
  for (const std::string& name : builtin_names()) {
    const Optimizer corrected{
        .rule = OptimizerRule::kAdam, .max_gradient_norm = 1, .correction = {pull_to_reference, 0.1}};
    for (const Optimizer& optimizer : {kMomentum, corrected}) {
      Trainer trainer = trainer_of(name, optimizer);
      const Examples full(trainer.model(), 4);
      const Examples last(trainer.model(), 3);
      const size_t at_start = allocations;
      must(trainer.step(last.batch()));
      must(trainer.step(full.batch()));
      const size_t when_warm = allocations;
      for (const Examples* examples : {&full, &last, &full}) must(trainer.step(examples->batch()));
      const size_t at_end = allocations;
      EXPECT_GT(when_warm, at_start) << "the counter does not count";
      EXPECT_EQ(at_end, when_warm) << name;
    }
  }
}

TEST(Trainer, AFailedStepChangesNothing) {
  Trainer troubled = trainer_of("pfl_cnn");
  Trainer calm = trainer_of("pfl_cnn");
  const Examples good(calm.model(), 3);
  Examples bad(calm.model(), 3);
  bad.labels.as<int64_t>()[2] = 10;
  for (int step = 0; step < 2; ++step) {
    EXPECT_TRUE(fails_with(troubled.step(bad.batch()), {"'target' has the index 10", "0 to 9"}));
    must(troubled.gradients(good.batch()));
    EXPECT_EQ(must(troubled.step(good.batch())), must(calm.step(good.batch())));
  }
  EXPECT_EQ(troubled.state_dict(), calm.state_dict());
}

TEST(Trainer, CannotEvaluateAModelThatGivesItsLossOnlyInTraining) {
  Model model;
  Program& training = model.training;
  training.inputs.push_back({InputRole::kData, "x", {0}, {DType::kFloat32, {{1}}}});
  training.outputs.push_back({OutputRole::kOutput, "y", {0}, training.inputs[0].spec});
  model.evaluation = training;
  training.outputs.push_back({OutputRole::kLoss, "loss", {0}, training.inputs[0].spec});
  Trainer trainer = must(Trainer::create(std::make_shared<Model>(model)));
  const Tensor x = Tensor::of<float>({1}, {3});
  const std::vector data = {x.view()};
  EXPECT_TRUE(fails_with(trainer.evaluate({data, {}}), {"loss", "none in evaluation mode"}));
  EXPECT_EQ(must(trainer.predict(data))[0], x);
}

TEST(Trainer, AUsedOneGivesTheBitsOfAFreshOne) {
  Trainer fresh = trainer_of("pfl_cnn");
  Trainer used = trainer_of("pfl_cnn", {.rule = OptimizerRule::kAdam});
  must(used.step(Examples(used.model(), 1).batch()));
  must(used.load_state_dict(fresh.state_dict()));
  must(used.reset_optimizer(kMomentum));
  const Examples examples(fresh.model(), 5);
  for (Trainer* trainer : {&fresh, &used}) {
    trainer->seed(RandomKey(3));
    for (int step = 0; step < 2; ++step) must(trainer->step(examples.batch()));
  }
  EXPECT_EQ(fresh.state_dict(), used.state_dict());
}

TEST(Trainer, DropoutFollowsTheSeedAndTheStepAndIsOffInEvaluation) {
  Trainer trainer = trainer_of("pfl_cnn", {.learning_rate = 0});
  const Examples examples(trainer.model(), 2);
  const auto loss_with = [&](uint64_t seed) {
    trainer.seed(RandomKey(seed));
    return must(trainer.step(examples.batch()));
  };
  const float evaluated = must(trainer.evaluate(examples.batch())).loss;
  const float first = loss_with(1);
  EXPECT_NE(must(trainer.step(examples.batch())), first);
  EXPECT_EQ(loss_with(1), first);
  EXPECT_NE(loss_with(2), first);
  EXPECT_EQ(must(trainer.evaluate(examples.batch())).loss, evaluated);
}

TEST(Trainer, DivergenceShowsInTheLoss) {
  for (const std::string& name : builtin_names()) {
    Trainer trainer = trainer_of(name);
    Examples examples(trainer.model(), 2);
    examples.images.as<float>()[1] = std::numeric_limits<float>::quiet_NaN();
    EXPECT_TRUE(std::isnan(must(trainer.step(examples.batch())))) << name;
  }
}

TEST(Trainer, FlushesDenormalsOnlyWhileItWorks) {
  Trainer trainer = trainer_of("xor", {.learning_rate = 0});
  NamedTensors state = trainer.state_dict();
  volatile float tiny = std::numeric_limits<float>::denorm_min();
  state[0].tensor.as<float>()[0] = tiny;
  must(trainer.load_state_dict(state));
  must(trainer.step(Examples(trainer.model(), 2).batch()));
  EXPECT_EQ(trainer.state_dict()[0].tensor.as<float>()[0], 0);
  EXPECT_GT(tiny * 2, 0);
}

}  // namespace
}  // namespace redpoll
