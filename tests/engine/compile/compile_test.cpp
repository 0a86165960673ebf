// What the compiler produces, and that optimising changes no number.
#include <algorithm>
#include <cmath>
#include <numbers>

#include "engine/lower/lower.h"
#include "engine/model/builtin.h"
#include "support/graphs.h"

namespace redpoll::compile {
namespace {

using namespace graph;
using Names = std::vector<std::string>;

Names kernels_of(const std::vector<Instruction>& instructions) {
  Names names;
  for (const Instruction& instruction : instructions) names.push_back(name_of(instruction));
  return names;
}

Plan step_of(const Model& model) {
  Graph graph = must(lower::lower(model, {}));
  std::erase_if(graph.outcomes, [](const Outcome& outcome) { return outcome.role == Role::kOutput; });
  Options options{.goal = Goal::kStep, .updates_are_linear = true};
  for (const StateTensor& state : model.state)
    options.layout.push_back(row_major_order(state.value.shape().size()));
  fit_state_layout(graph, options.layout);
  return must(compile(graph, options));
}

TEST(Fusion, ADenseLayerIsOneKernelAndItsWeightIsNeverTransposed) {
  TestGraph t;
  const Value product = matmul(t.weight({4, 20}), transpose(t.weight({30, 20}), 0, 1));
  t.output(relu(product + t.weight({30}) + t.weight({4, 30})));
  const Plan plan = t.plan({});
  ASSERT_EQ(kernels_of(plan.steps), Names{"matmul+bias+add+relu"});
  EXPECT_TRUE(plan.steps[0].inputs[1].is_row_major());
}

TEST(Fusion, ElementwiseWorkJoinsAcrossViews) {
  TestGraph t;
  const Value x = exp(t.weight({6, 4}) + t.weight({4}));
  t.output(tanh(reshape(x, {2, 12}) * t.weight({2, 1})));
  EXPECT_EQ(kernels_of(t.plan({}).steps), Names{"add+exp+multiply+tanh"});
}

TEST(Fusion, SoftmaxJoinsCrossEntropyUnlessItIsUsedElsewhere) {
  for (const bool shared : {false, true}) {
    TestGraph t;
    const Value log_probabilities = t.graph.add_one(Softmax{.log = true}, {t.weight({4, 9})});
    t.output(gather(log_probabilities, 1, t.indices({4, 1}, 9)));
    if (shared) t.output(log_probabilities);
    EXPECT_EQ(kernels_of(t.plan({}).steps), (shared ? Names{"softmax", "gather"} : Names{"log_likelihood"}));
  }
}

int64_t count_of(const Plan& plan, std::string_view prefix) {
  return std::ranges::count_if(kernels_of(plan.steps),
                               [&](const std::string& name) { return name.starts_with(prefix); });
}

void expect_same_gradients(const TestGraph& t) {
  const std::vector<Tensor> plain = t.run({.goal = Goal::kGradients, .optimize = false});
  const std::vector<Tensor> optimized = t.run({.goal = Goal::kGradients});
  ASSERT_EQ(plain.size(), optimized.size());
  for (size_t i = 0; i < plain.size(); ++i) {
    const std::span<const float> expected = plain[i].as<float>();
    const std::span<const float> actual = optimized[i].as<float>();
    const float scale = std::fabs(std::ranges::max(expected, {}, [](float x) { return std::fabs(x); }));
    for (size_t j = 0; j < expected.size(); ++j)
      ASSERT_NEAR(actual[j], expected[j], 1e-4 * (1 + scale)) << "result " << i;
  }
}

TEST(Fusion, AChainSumsItsResultAndWritesStraightIntoAConcatenation) {
  TestGraph t;
  const Value x = t.weight({6, 16});
  t.output(sum(x * x, {1}));
  t.output(concat({exp(x), tanh(x)}, 1));
  EXPECT_EQ(kernels_of(t.plan({}).steps), (Names{"multiply+sum", "exp", "tanh"}));
}

TEST(Fusion, ATransformersNormAndRotationAreOneKernelEachWay) {
  TestGraph t;
  const Value x = t.weight({3, 5, 18});
  const Value normed = t.weight({18}) * (x * (1 / sqrt(mean(x * x, {2}) + 1e-6)));
  const Value turned = concat({-slice(normed, 2, 9, 9), slice(normed, 2, 0, 9)}, 2);
  t.loss(tanh(normed * t.fixed({5, 18}) + turned * t.fixed({5, 18})));
  const Plan plan = t.plan({.goal = Goal::kGradients});
  EXPECT_EQ(count_of(plan, "normalize"), 2);
  EXPECT_EQ(count_of(plan, "rotary"), 2);
  expect_same_gradients(t);
}

TEST(Fusion, LongAttentionStoresNoProbabilitiesAndRepeatsNoKeys) {
  for (const bool mask_learns : {false, true}) {
    TestGraph t;
    const auto for_each_query = [&](Value x) {
      return reshape(broadcast_to(x, {2, 3, 140, 4}), {6, 140, 4});
    };
    const Value key = for_each_query(t.weight({2, 1, 140, 4}));
    const Value value = for_each_query(t.weight({2, 1, 140, 4}));
    const Value scores = matmul(t.weight({6, 50, 4}), transpose(key, 1, 2)) * 0.5 +
                         (mask_learns ? t.weight({50, 140}) : t.fixed({50, 140}));
    t.loss(matmul(t.graph.add_one(Softmax{}, {scores}) * t.fixed({50, 1}), value));
    const Plan plan = t.plan({.goal = Goal::kGradients});
    EXPECT_EQ(count_of(plan, "attention"), 2);
    if (!mask_learns) {
      EXPECT_EQ(count_of(plan, "copy"), 0);
      EXPECT_LT(plan.arena_bytes, 6 * 50 * 140 * 4 / 2);
    }
    expect_same_gradients(t);
  }
}

TEST(Fusion, AttentionIsOneKernelEachWayAndItsMasksMayLearn) {
  for (const bool masks_learn : {false, true}) {
    TestGraph t;
    const auto mask = [&](const Shape& shape) { return masks_learn ? t.weight(shape) : t.fixed(shape); };
    const auto heads = [&](int64_t length) { return transpose(t.weight({2, length, 3, 8}), 1, 2); };
    const Value scores = matmul(heads(5), transpose(heads(7), 2, 3)) / 3 + mask({5, 7});
    t.loss(matmul(t.graph.add_one(Softmax{}, {scores}) * mask({2, 3, 5, 7}), heads(7)));
    const Plan plan = t.plan({.goal = Goal::kGradients});
    EXPECT_EQ(count_of(plan, "attention"), 2);
    EXPECT_EQ(count_of(plan, "matmul"), masks_learn ? 1 : 0);
    expect_same_gradients(t);
  }
}

TEST(Fusion, AWeightUsedAtEachTimeStepHasOneProductForItsGradient) {
  TestGraph t;
  const Value weight = t.weight({16, 16});
  const Value bias = t.weight({16});
  Value hidden = t.weight({2, 16});
  for (int step = 0; step < 6; ++step) hidden = tanh(matmul(hidden, weight) + bias);
  t.loss(hidden);
  const Plan plan = t.plan({.goal = Goal::kGradients});
  EXPECT_EQ(count_of(plan, "matmul"), 6 + 6 + 1);
  expect_same_gradients(t);
}

TEST(Memory, NormalisedActivationsAreRecomputedInsteadOfKept) {
  constexpr int kLayers = 8;
  TestGraph t;
  Value x = t.fixed({1, 512, 16});
  for (int layer = 0; layer < kLayers; ++layer) {
    x = reshape(matmul(reshape(x, {512, 16}), t.weight({16, 16})), {1, 512, 16});
    x = t.graph.add_one(Normalize{16}, {x, t.weight({16}), t.weight({16})});
    if (layer % 2 == 0) x = where(x <= 0, 0, where(x >= 0.5, 0.5, x));
  }
  t.loss(x);
  const Plan plan = t.plan({.goal = Goal::kGradients});
  EXPECT_EQ(count_of(plan, "renormalize"), kLayers - 1);
  EXPECT_EQ(count_of(plan, "matmul+gate"), kLayers / 2);
  EXPECT_LT(plan.arena_bytes, (kLayers + 4) * 512 * 16 * 4);
  expect_same_gradients(t);
}

TEST(Folding, ConstantsAreComputedOnceAndRepeatsOnlyOnce) {
  TestGraph t;
  const Value x = t.weight({5});
  const Value table = exp(t.fixed({5}) * 2);
  t.output(tanh(x * 1) * table + tanh(x + 0));
  const Plan plan = t.plan({});
  EXPECT_EQ(kernels_of(plan.setup), (Names{"multiply", "exp"}));
  EXPECT_EQ(kernels_of(plan.steps), Names{"tanh+multiply+add"});
}

TEST(Pruning, NothingIsDifferentiatedBelowTheLowestTrainableWeight) {
  Model model = must(builtin_model("lenet", 0));
  const auto count = [&](std::string_view kernel) {
    return std::ranges::count(kernels_of(step_of(model).steps), kernel);
  };
  EXPECT_EQ(count("unpool+conv_image_gradient+gate"), 1);
  EXPECT_EQ(count("unpool+conv_filter_gradient"), 2);
  EXPECT_EQ(count("matmul+update"), 3);
  for (StateTensor& state : model.state) state.trainable = state.name.starts_with("11.");
  EXPECT_EQ(count("unpool+conv_filter_gradient") + count("max_unpool") + count("matmul+gate"), 0);
  EXPECT_EQ(count("matmul+update"), 1);
}

TEST(Memory, ALongChainOfLayersNeedsTwoBuffers) {
  TestGraph t;
  Value x = t.weight({16, 16});
  for (int layer = 0; layer < 20; ++layer) x = tanh(matmul(x, t.weight({16, 16})));
  t.output(x);
  EXPECT_EQ(t.plan({}).arena_bytes, 2 * 16 * 16 * 4);
}

// Speed cannot be timed in a test, but these are what would quietly cost it.
TEST(Budgets, BuiltInStepsStayWithinTheirKernelsAndArenas) {
  struct Budget {
    std::string_view model;
    size_t kernels;
    int64_t kilobytes;
  };
  for (const Budget& budget : {Budget{"mlp", 25, 58},
                               {"lenet", 47, 380},
                               {"flare_cifar", 42, 120},
                               {"pfl_cnn", 235, 3200},
                               {"resnet8", 1375, 2500}}) {
    const Plan plan = step_of(must(builtin_model(budget.model, 0)));
    EXPECT_LE(plan.steps.size(), budget.kernels) << budget.model;
    EXPECT_LE(plan.arena_bytes, budget.kilobytes * 1000) << budget.model;
  }
}

// A random graph of the operations that layout, fusion and memory planning rearrange.
void build_random_graph(TestGraph& t, uint64_t seed) {
  Random random{RandomKey(seed)};
  const auto below = [&](int64_t bound) { return static_cast<int64_t>(random.below(bound)); };
  Values pool = {t.weight({1 + below(4), 1 + below(9), 1 + below(40)})};
  for (int trial = 0; trial < 24; ++trial) {
    const Value x = pool[std::ssize(pool) - 1 - below(std::min<int64_t>(std::ssize(pool), 3))];
    const int64_t axis = below(3);
    const auto twin = std::ranges::find(pool, x.shape(), &Value::shape);
    Value y;
    switch (below(14)) {
      case 0: y = transpose(x, axis, below(3)); break;
      case 1: y = reshape(x, {x.size(2), x.size(0), x.size(1)}); break;
      case 2: y = matmul(x, t.weight({x.size(2), 1 + below(40)}, -0.3, 0.3)); break;
      case 3: y = x + t.weight({x.size(2)}); break;
      case 4: y = relu(x + *twin); break;
      case 5: y = tanh(x) * *twin; break;
      case 6: y = x - mean(x, {axis}) * 0.5; break;
      case 7: y = slice(x, axis, 0, (x.size(axis) + 1) / 2, 2); break;
      case 8: y = x.count() < 2000 ? concat({x, sigmoid(*twin)}, axis) : x; break;
      case 9: y = t.graph.add_one(Softmax{}, {x}) + x; break;
      case 10: y = x * sigmoid(x); break;
      case 11: y = 0.5 * x * (1 + erf(x / std::numbers::sqrt2)); break;
      case 12: y = x * tanh(sum(x * *twin, {axis})); break;
      default: y = take(x, axis, t.indices({1 + below(6)}, x.size(axis))); break;
    }
    pool.push_back(y);
  }
  t.output(pool[below(std::ssize(pool))]);
  t.loss(pool.back());
}

TEST(Optimizing, ChangesNoResultOfRandomGraphs) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    TestGraph t;
    build_random_graph(t, seed);
    SCOPED_TRACE(seed);
    expect_same_gradients(t);
  }
}

}  // namespace
}  // namespace redpoll::compile
