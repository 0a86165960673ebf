// Every gradient rule against central differences.
#include <cmath>
#include <functional>
#include <set>

#include "support/graphs.h"

namespace redpoll::graph {
namespace {

struct Case {
  std::string name;
  std::function<Value(TestGraph&)> build;
};

constexpr Window kWindow{{5, 3, 3, 2, 1, 1}, {6, 4, 2, 1, 2, 0}};

// Values far apart, so that a small nudge changes no order among them.
Value spaced(TestGraph& t, const Shape& shape) {
  const Value ranks = t.graph.add_one(ArgSort{}, {t.fixed({element_count(shape)})});
  return t.weight(shape, -0.1, 0.1) + 0.5 * reshape(ranks - element_count(shape) / 2, shape) + 0.25;
}

Value conv(TestGraph& t, ConvPass pass, const Shape& a, const Shape& b) {
  return t.graph.add_one(Conv{pass, kWindow, 2}, {t.weight(a), t.weight(b)});
}

Value with_a_zero(TestGraph& t) {
  const Value x = t.weight({2, 4}, 0.5, 1.5);
  t.state.back().value.as<float>()[2] = 0;
  return x;
}

std::vector<Case> all_cases() {
  using T = TestGraph&;
  using enum Function;
  std::vector<Case> cases = {
      {"reshape",
       [](T t) {
         return reshape(t.weight({2, 6}), {3, 4});
       }},
      {"permute",
       [](T t) {
         return permute(t.weight({2, 3, 4}), {2, 0, 1});
       }},
      {"broadcast",
       [](T t) {
         return broadcast_to(t.weight({3, 1}), {2, 3, 4});
       }},
      {"slice",
       [](T t) {
         return slice(t.weight({2, 7}), 1, 1, 3, 2);
       }},
      {"overlapping_slices",
       [](T t) {
         const Value x = t.weight({7, 2});
         return slice(x, 0, 0, 3) * slice(x, 0, 2, 3) * slice(x, 0, 4, 3);
       }},
      {"spread",
       [](T t) {
         return t.graph.add_one(Spread{{1, 1, 3, 2}, 8}, {t.weight({2, 3})});
       }},
      {"concat",
       [](T t) {
         return concat({t.weight({2, 3}), t.fixed({2, 1}), t.weight({2, 2})}, 1);
       }},
      {"select", [](T t) { return where(t.fixed({9}) > 0, t.weight({9}), t.weight({9})); }},
      {"gate",
       [](T t) {
         return map(kGate, {t.weight({9}), t.fixed({9})});
       }},
      {"fmod",
       [](T t) {
         return map(kFmod, {t.weight({9}, 2.4, 2.6), t.weight({9}, 0.95, 1.05)});
       }},
      {"maximum", [](T t) { return maximum(spaced(t, {9}), t.weight({9}, -0.05, 0.05)); }},
      {"minimum", [](T t) { return minimum(spaced(t, {9}), t.weight({9}, -0.05, 0.05)); }},
      {"sum",
       [](T t) {
         return sum(t.weight({2, 3, 4}), {0, 2});
       }},
      {"product", [](T t) { return reduce(Reduction::kProduct, with_a_zero(t), {1}); }},
      {"largest",
       [](T t) {
         return reduce(Reduction::kMaximum, spaced(t, {3, 4}), {0});
       }},
      {"running_sum",
       [](T t) {
         return t.graph.add_one(Scan{Reduction::kSum, true}, {t.weight({2, 5})});
       }},
      {"running_product", [](T t) { return t.graph.add_one(Scan{Reduction::kProduct}, {with_a_zero(t)}); }},
      {"gather",
       [](T t) {
         return gather(t.weight({3, 4}), 1, t.indices({3, 6}, 4));
       }},
      {"take",
       [](T t) {
         return take(t.weight({4, 3}), 0, t.indices({2, 3}, 4));
       }},
      {"scatter_add",
       [](T t) {
         return t.graph.add_one(Scatter{1, true}, {t.weight({2, 3}), t.indices({2, 5}, 3), t.weight({2, 5})});
       }},
      {"scatter_write",
       [](T t) {
         return t.graph.add_one(Scatter{1, false},
                                {t.weight({4, 3}), t.indices({4, 1}, 3), t.weight({4, 1})});
       }},
      {"matmul",
       [](T t) {
         return matmul(t.weight({2, 3, 4}), t.weight({4, 5}));
       }},
      {"conv",
       [](T t) {
         return conv(t, ConvPass::kForward, {1, 5, 6, 2}, {3, 2, 1, 4});
       }},
      {"conv_image_gradient",
       [](T t) {
         return conv(t, ConvPass::kImageGradient, {1, 3, 4, 4}, {3, 2, 1, 4});
       }},
      {"conv_filter_gradient",
       [](T t) {
         return conv(t, ConvPass::kFilterGradient, {1, 5, 6, 2}, {1, 3, 4, 4});
       }},
      {"max_pool",
       [](T t) {
         return t.graph.add_one(MaxPool{kWindow}, {spaced(t, {1, 5, 6, 1})});
       }},
      {"group_norm",
       [](T t) {
         return t.graph.add_one(Normalize{2}, {t.weight({2, 3, 4}), t.weight({4}), t.weight({4})});
       }},
      {"layer_norm",
       [](T t) {
         return t.graph.add_one(Normalize{1}, {t.weight({3, 1, 6}), t.weight({6}), t.weight({6})});
       }},
      {"softmax",
       [](T t) {
         return t.graph.add_one(Softmax{}, {t.weight({2, 5})});
       }},
      {"log_softmax",
       [](T t) {
         return t.graph.add_one(Softmax{.log = true}, {t.weight({2, 5})});
       }},
      {"log_likelihood",
       [](T t) {
         return t.graph.add_one(LogLikelihood{}, {t.weight({3, 5}), t.indices({3, 1}, 5)});
       }},
      {"frozen_product",
       [](T t) {
         return t.graph.add_one(FrozenProduct{{.shape = {5, 4}}}, {t.weight({3, 4}), t.frozen({5, 4})});
       }},
      {"frozen_likelihood",
       [](T t) {
         const Value counts = map(kEqual, {t.indices({6, 1}, 2), t.indices({6, 1}, 2)});
         return t.graph.add_one(FrozenLikelihood{{.shape = {5, 4}}},
                                {t.weight({6, 4}), t.indices({6, 1}, 5), counts, t.frozen({5, 4})});
       }},
      {"rotary",
       [](T t) {
         return t.graph.add_one(Rotary{}, {t.weight({3, 4}), t.weight({3, 4}), t.weight({3, 4})});
       }},
      {"rotary_adjoint",
       [](T t) {
         return t.graph.add_one(Rotary{true}, {t.weight({3, 4}), t.weight({3, 4}), t.weight({3, 4})});
       }},
      {"attention",
       [](T t) {
         return t.graph.add_one(Attention{0.7, true, true},
                                {t.weight({2, 3, 4}), t.weight({2, 5, 4}), t.weight({2, 5, 2}),
                                 t.weight({2, 3, 5}), t.weight({2, 3, 5})});
       }},
      {"capped_relu",
       [](T t) {
         return map(kCappedRelu, {spaced(t, {9}), 1.0});
       }},
  };
  for (const Function f :
       {kNegate, kAbs, kRelu, kFloor, kRound, kSin, kCos, kTanh, kSigmoid, kErf, kGelu, kSilu}) {
    cases.push_back({std::string(name_of(f)), [f](T t) { return map(f, {spaced(t, {7})}); }});
  }
  for (const Function f : {kSqrt, kExp, kExpm1, kLog, kLog1p}) {
    cases.push_back({std::string(name_of(f)), [f](T t) { return map(f, {t.weight({7}, 0.5, 2)}); }});
  }
  for (const Function f : {kAdd, kSubtract, kMultiply, kDivide, kPower, kAtan2}) {
    cases.push_back({std::string(name_of(f)), [f](T t) {
                       return map(f, {t.weight({7}, 0.5, 2), t.weight({7}, 0.5, 2)});
                     }});
  }
  return cases;
}

class Gradient : public testing::TestWithParam<Case> {};

TEST_P(Gradient, MatchesCentralDifferences) {
  constexpr float kNudge = 1e-2F;
  TestGraph t;
  t.loss(GetParam().build(t));
  const std::vector<Tensor> results = t.run({.goal = compile::Goal::kGradients});
  const size_t count = t.state.size() - (t.state.back().trainable ? 0 : 1);  // a frozen one comes last
  ASSERT_EQ(results.size(), 1 + count);

  for (size_t w = 0; w < count; ++w) {
    const std::span<const float> gradient = results[count - w].as<float>();
    const std::span<float> weights = t.state[w].value.as<float>();
    for (size_t i = 0; i < weights.size(); ++i) {
      const float original = weights[i];
      const auto loss_at = [&](float value) {
        weights[i] = value;
        return t.run()[0].as<float>()[0];
      };
      const float slope = (loss_at(original + kNudge) - loss_at(original - kNudge)) / (2 * kNudge);
      weights[i] = original;
      EXPECT_NEAR(gradient[i], slope, 2e-3 * (1 + std::fabs(slope))) << "weight " << w << ", element " << i;
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Each, Gradient, testing::ValuesIn(all_cases()),
                         [](const auto& one) { return one.param.name; });

template <class... Primitives>
std::set<std::string_view> names_with_a_gradient(const std::variant<Primitives...>& /*any*/) {
  std::set<std::string_view> names;
  const auto consider = [&]<class P>(const P* /*kind*/) {
    if constexpr (requires { &P::gradient; }) names.insert(P::kSignature.name);
  };
  (consider(static_cast<const Primitives*>(nullptr)), ...);
  return names;
}

TEST(Gradients, EveryRuleHasACase) {
  std::set<std::string_view> untested = names_with_a_gradient(Primitive());
  for (int f = 0; f <= static_cast<int>(Function::kSelect); ++f) {
    const auto function = static_cast<Function>(f);
    const bool is_a_gradient = function >= Function::kGeluGradient && function <= Function::kCappedGate;
    if (!is_a_gradient && (function < Function::kEqual || function > Function::kBitXor))
      untested.insert(name_of(function));
  }
  for (const Case& one : all_cases()) {
    TestGraph t;
    const Node& last = one.build(t).node();
    untested.erase(name_of(last.primitive));
    if (const Map* mapping = last.as<Map>()) untested.erase(name_of(mapping->function));
  }
  EXPECT_EQ(untested, std::set<std::string_view>{"detach"});  // which is meant to disagree with differences
}

TEST(Gradients, DetachStopsThem) {
  TestGraph t;
  const Value x = t.weight({5});
  t.graph.outcomes.push_back({Role::kLoss, sum_all(x * detach(x)).id()});
  EXPECT_EQ(t.run({.goal = compile::Goal::kGradients})[1], t.state[0].value);
}

std::string refusal_of(const std::function<void(TestGraph&)>& build) {
  TestGraph t;
  try {
    build(t);
  } catch (const Refusal& refusal) {
    return refusal.error.message;
  }
  return "";
}

TEST(ShapeRules, NameWhatDoesNotFit) {
  using T = TestGraph&;
  EXPECT_EQ(refusal_of([](T t) {
              t.weight({2, 3}) + t.weight({4});
            }),
            "shapes [2, 3] and [4] do not broadcast");
  EXPECT_EQ(refusal_of([](T t) {
              matmul(t.weight({2, 3}), t.weight({4, 5}));
            }),
            "cannot multiply float32[2, 3] by float32[4, 5]");
  EXPECT_EQ(refusal_of([](T t) { reshape(t.weight({2, 3}), {4}); }), "cannot reshape [2, 3] to [4]");
  EXPECT_EQ(refusal_of([](T t) { slice(t.weight({4}), 0, 2, 2, 2); }),
            "2 positions from 2 in steps of 2 do not fit an axis of 4");
  EXPECT_EQ(refusal_of([](T t) {
              permute(t.weight({2, 3}), {0, 0});
            }),
            "[0, 0] is not an order of the axes of [2, 3]");
  EXPECT_NE(refusal_of([](T t) {
              broadcast_to(t.weight({1}), {1 << 20, 1 << 20});
            }).find("limit"),
            std::string::npos);
}

TEST(Verifier, FindsWhatAPassCouldBreak) {
  TestGraph t;
  const Value sum = t.weight({2}) + t.weight({2});
  EXPECT_TRUE(verify(t.graph).ok());
  t.graph.outcomes = {{Role::kLoss, sum.id()}};
  EXPECT_TRUE(fails_with(verify(t.graph), {"the loss is float32[2]"}));
  t.graph.outcomes = {{Role::kOutput, 9}};
  EXPECT_TRUE(fails_with(verify(t.graph), {"%9 is not defined"}));

  Node& node = const_cast<Node&>(sum.node());
  node.types[0].shape = {3};
  EXPECT_TRUE(fails_with(verify(t.graph), {"%2 = map", "shape rule"}));
  node.inputs[0] = 2;
  EXPECT_TRUE(fails_with(verify(t.graph), {"before that is defined"}));
}

TEST(Printer, ShowsEachNodeAndOutcome) {
  TestGraph t;
  t.output(sum(relu(t.weight({2, 3})), {1}));
  EXPECT_EQ(to_text(t.graph),
            "%0: float32[2, 3] = state<w0>()\n"
            "%1: float32[2, 3] = map<relu>(%0)\n"
            "%2: float32[2, 1] = reduce<sum over [1]>(%1)\n"
            "output: %2\n");
}

}  // namespace
}  // namespace redpoll::graph
