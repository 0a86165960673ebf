// How programs become graphs. The operators' numbers are compared with PyTorch in tests/python.
#include "engine/lower/lower.h"

#include "engine/model/builtin.h"
#include "engine/runtime/trainer.h"
#include "support/expect.h"

namespace redpoll {
namespace {

// A model of one input of shape [2, 3], written an operation at a time.
class Script {
 public:
  Script() {
    model_.training.inputs.push_back({InputRole::kData, "x", kInput, {DType::kFloat32, {{2}, {3}}}});
  }

  static constexpr ValueRef kInput{0};

  ValueRef call(const std::string& op, const std::vector<Argument>& arguments) {
    Operation operation{op, {}, {{next_}}, text("layer", next_), text("net.py:", next_)};
    for (const Argument& argument : arguments) operation.arguments.push_back({"", argument});
    model_.training.operations.push_back(operation);
    return {next_++};
  }

  Result<std::vector<float>> run(ValueRef output) const {
    auto model = std::make_shared<Model>(model_);
    model->training.outputs.push_back({OutputRole::kOutput, "y", output, {}});
    Trainer trainer = RP_TRY(Trainer::create(model));
    const Tensor x = Tensor::of<float>({2, 3}, {1, 2, 3, 4, 5, 6});
    const Tensor y = RP_TRY(trainer.predict(std::vector{x.view()}))[0];
    return std::vector(y.as<float>().begin(), y.as<float>().end());
  }

 private:
  Model model_;
  int32_t next_ = 1;
};

Argument number(int64_t value) { return {value}; }

TEST(InPlace, AChangeThroughOneViewShowsInEveryOther) {
  Script s;
  const ValueRef copy = s.call("aten.clone.default", {{Script::kInput}});
  const ValueRef row = s.call("aten.select.int", {{copy}, number(0), number(1)});
  const ValueRef before = s.call("aten.clone.default", {{row}});
  const ValueRef column =
      s.call("aten.select.int", {{s.call("aten.t.default", {{copy}})}, number(0), number(2)});
  s.call("aten.mul_.Scalar", {{column}, number(10)});
  EXPECT_EQ(must(s.run(copy)), (std::vector<float>{1, 2, 30, 4, 5, 60}));
  EXPECT_EQ(must(s.run(row)), (std::vector<float>{4, 5, 60}));
  EXPECT_EQ(must(s.run(before)), (std::vector<float>{4, 5, 6}));
}

TEST(Faults, AreAllListedWithTheirLocations) {
  Script s;
  const ValueRef unknown = s.call("aten.frobnicate.default", {{Script::kInput}});
  s.call("aten.relu.default", {{unknown}});
  s.call("aten.mm.default", {{Script::kInput}, {Script::kInput}});
  const ValueRef last = s.call("aten.permute.default", {{Script::kInput}, {std::string("sideways")}});
  const auto outcome = s.run(last);
  EXPECT_TRUE(fails_with(
      outcome, {"3 operations", "'aten.frobnicate.default' in module 'layer1' at 'net.py:1'", "not supported",
                "cannot multiply float32[2, 3] by float32[2, 3]", "argument 'dims'"}));
  EXPECT_EQ(outcome.error().kind, ErrorKind::kUnsupported);
}

Argument numbers(const Shape& values) {
  Argument::List items;
  for (const int64_t value : values) items.push_back(number(value));
  return {items};
}

TEST(Faults, AConvolutionWithoutDepthIsOne) {
  Script s;
  const ValueRef volume = s.call("aten.view.default", {{Script::kInput}, numbers({1, 1, 1, 2, 3})});
  const ValueRef weight = s.call("aten.ones.default", {numbers({1, 1, 0, 1, 1})});
  EXPECT_TRUE(fails_with(s.run(s.call("aten.conv3d.default", {{volume}, {weight}})), {"kernel size"}));
}

TEST(Faults, AnUnknownModeIsNotTakenForAKnownOne) {
  const Argument unknown{std::string("other")};
  Script activation;
  const ValueRef y = activation.call("aten.gelu.default", {{Script::kInput}, unknown});
  EXPECT_TRUE(fails_with(activation.run(y), {"approximation 'other'"}));
  Script layer;
  const ValueRef weight = layer.call("aten.ones.default", {numbers({1, 2, 1})});
  const ValueRef z =
      layer.call("aten.conv1d.padding", {{Script::kInput}, {weight}, {}, numbers({1}), unknown});
  EXPECT_TRUE(fails_with(layer.run(z), {"padding 'other'"}));
}

TEST(Faults, PaddingThatOverflowsIsOne) {
  Script s;
  const ValueRef image =
      s.call("aten.col2im.default",
             {{Script::kInput}, number(1), number(1), number(1), number(kMaxElements), number(kMaxElements)});
  EXPECT_TRUE(fails_with(s.run(image), {"with its padding", "too large"}));
}

TEST(Shapes, MustFitTheInputsAndEachOther) {
  const Model model = must(builtin_model("mlp", 0));
  const auto lowered = [&](const std::vector<Shape>& shapes) {
    return lower::lower(model, {.shapes = shapes});
  };
  EXPECT_TRUE(verify(must(lowered({{3, 1, 28, 28}, {3}}))).ok());
  EXPECT_TRUE(fails_with(lowered({{3, 28, 28}, {3}}), {"float32[batch, 1, 28, 28]", "[3, 28, 28]"}));
  EXPECT_TRUE(fails_with(lowered({{3, 1, 28, 28}, {4}}), {"'target'", "[4]", "batch is 3"}));
  EXPECT_TRUE(fails_with(lowered({{0, 1, 28, 28}, {0}}), {"empty"}));
}

}  // namespace
}  // namespace redpoll
