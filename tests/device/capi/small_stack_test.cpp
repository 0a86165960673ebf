// The library on a thread with 128 KB of stack, which is what musl gives one. An overflow ends the program.
#include <pthread.h>

#include <array>
#include <cmath>
#include <functional>

#include "device/capi/phone.h"
#include "device/formats/redpoll/redpoll_file.h"
#include "engine/model/layers.h"

namespace app {
namespace {

using redpoll::Activation;
using redpoll::Argument;
using redpoll::Scope;
namespace nn = redpoll::nn;

#if defined(__SANITIZE_ADDRESS__)
constexpr size_t kStackBytes = size_t{512} * 1024;  // its frames are several times as large
#else
constexpr size_t kStackBytes = size_t{128} * 1024;
#endif
constexpr int kViews = 980;  // close to the limit

void on_small_stack(std::function<void()> work) {
  pthread_attr_t attributes;
  pthread_t thread{};
  const auto run = [](void* given) -> void* {
    EXPECT_NO_THROW((*static_cast<std::function<void()>*>(given))());
    return nullptr;
  };
  ASSERT_EQ(pthread_attr_init(&attributes), 0);
  ASSERT_EQ(pthread_attr_setstacksize(&attributes, kStackBytes), 0);
  ASSERT_EQ(pthread_attr_setguardsize(&attributes, kStackBytes), 0);  // so that no large frame steps over it
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
}

// Two steps on one batch, on two threads, must lower the loss.
void expect_to_learn(const Model& model, const std::vector<int64_t>& shape) {
  std::vector<float> inputs(redpoll::element_count(shape));
  for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = std::sin(static_cast<float>(i));
  const std::vector<int64_t> labels(shape[0], 1);
  const redpoll_tensor x{REDPOLL_FLOAT32, static_cast<int32_t>(shape.size()), shape.data(), inputs.data()};
  const redpoll_tensor y{REDPOLL_INT64, 1, shape.data(), labels.data()};
  const redpoll_examples batch{&x, 1, &y, 1};
  const redpoll_optimizer optimizer = redpoll_sgd(0.01);
  Trainer trainer;
  must(redpoll_trainer_create(model, &optimizer, trainer.out()));
  must(redpoll_trainer_set_threads(trainer, 2));
  float before = 0;
  float after = 0;
  must(redpoll_trainer_step(trainer, &batch, &before));
  must(redpoll_trainer_step(trainer, &batch, &after));
  EXPECT_LT(after, before);
}

// Loads and trains a model that has `middle` between two linear layers. Each example is 4 rows of `width`.
void expect_to_learn_through(const redpoll::Layer& middle, int64_t width = 6) {
  const redpoll::Layer network = nn::sequential({nn::linear(width), middle, nn::flatten(), nn::linear(2)});
  const redpoll::Bytes file = write_redpoll(build_model(network, {.name = "deep", .input_shape = {4, 3}}));
  on_small_stack([&] {
    Model model;
    must(redpoll_model_from_bytes(file.data(), file.size(), model.out()));
    must(redpoll_model_set_loss(model, "cross_entropy"));
    const std::array trained = {"*.weight", "*.bias"};
    must(redpoll_model_set_trainable(model, trained.data(), trained.size()));
    expect_to_learn(model, {2, 4, 3});
  });
}

Activation transposed(const Scope& scope, const Activation& x) {
  return scope.call("aten.transpose.int", {{x.value}, {int64_t{-1}}, {int64_t{-2}}},
                    {x.shape[1], x.shape[0]});
}

TEST(SmallStack, HoldsAResidualNetwork) {
  on_small_stack([] {
    Model model;
    must(redpoll_model_load("builtin:resnet8", model.out()));
    expect_to_learn(model, {2, 3, 32, 32});
  });
}

TEST(SmallStack, HoldsARunnersTask) {
  on_small_stack([] {
    Phone phone;
    must(phone.start());
    must(phone.run());
    EXPECT_EQ(redpoll_runner_outcome(phone.runner)->accepted, 1);
  });
}

TEST(SmallStack, HoldsHundredsOfLayers) {
  const redpoll::Layer block = nn::sequential({nn::linear(6), nn::relu()});
  expect_to_learn_through(nn::sequential(std::vector(300, block)));
}

TEST(SmallStack, HoldsAWriteThroughViewsOfViews) {
  expect_to_learn_through([](const Scope& scope, Activation x) {
    // The write adds the inverse of each.
    for (int count = 0; count < kViews / 2; ++count) x = transposed(scope, x);
    scope.call("aten.relu_.default", {{x.value}}, x.shape);
    return x;
  });
}

TEST(SmallStack, HoldsViewsOfViewsOfAFrozenWeight) {
  const redpoll::Layer layer = [](const Scope& scope, const Activation& x) {
    Activation weight{scope.uniform_parameter("frozen", {65, 64}, 0.1), {65, 64}};
    // Each pair shuffles the elements, so no pass can merge them.
    for (int count = 0; count < kViews; count += 2) {
      const Argument::List sizes = {{weight.shape[0]}, {weight.shape[1]}};
      weight = scope.call("aten.reshape.default", {{transposed(scope, weight).value}, {sizes}}, weight.shape);
    }
    return scope.call("aten.linear.default", {{x.value}, {weight.value}}, {4, 65});
  };
  expect_to_learn_through(layer, 64);
}

// These are wide enough for the backward pass to compute each activation again.
TEST(SmallStack, HoldsAChainOfRecomputedActivations) {
  const redpoll::Layer gelu = [](const Scope& scope, const Activation& x) {
    return scope.call("aten.gelu.default", {{x.value}}, x.shape);
  };
  expect_to_learn_through(nn::sequential(std::vector(500, gelu)), 1024);
}

}  // namespace
}  // namespace app
