#include <cmath>
#include <functional>

#include "engine/model/builtin.h"
#include "engine/model/layers.h"
#include "engine/model/losses.h"
#include "engine/model/program.h"
#include "engine/model/trainable.h"
#include "engine/model/validate.h"
#include "support/expect.h"

namespace redpoll {
namespace {

Model builtin(std::string_view name, uint64_t seed = 0) { return must(builtin_model(name, seed)); }

std::string trained_names(const Model& model) {
  std::vector<std::string> names;
  for (const StateTensor& state : model.state) {
    if (state.trainable) names.push_back(state.name);
  }
  return join(names, " ");
}

TEST(Builtin, EachIsValidAndHasItsKnownSize) {
  const std::map<std::string, int64_t> parameters = {{"xor", 22},
                                                     {"mlp", 199'210},
                                                     {"lenet", 44'426},
                                                     {"flare_cifar", 62'006},
                                                     {"pfl_cnn", 1'626'442},
                                                     {"resnet8", 77'946}};
  ASSERT_EQ(builtin_names().size(), parameters.size());
  for (const std::string& name : builtin_names()) {
    const Model model = builtin(name);
    must(validate(model));
    int64_t count = 0;
    for (const StateTensor& state : model.state) count += state.value.size();
    EXPECT_EQ(count, parameters.at(name)) << name;
    EXPECT_TRUE(has_loss(model));
    EXPECT_EQ(fixed_batch_size(model), std::nullopt);
    EXPECT_EQ(model.evaluation.has_value(), name == "pfl_cnn");
  }
  EXPECT_TRUE(fails_with(builtin_model("alexnet", 0), {"'alexnet'", "xor, mlp, lenet"}));
}

TEST(Builtin, WeightsFollowTheSeedAndPyTorchsDistribution) {
  const Model model = builtin("mlp", 3);
  EXPECT_TRUE(model == builtin("mlp", 3));
  EXPECT_FALSE(model.state[0] == builtin("mlp", 4).state[0]);

  const std::span<const float> weights = model.state[0].value.as<float>();
  const double bound = 1 / std::sqrt(784.0);
  double variance = 0;
  for (const double weight : weights) variance += weight * weight / static_cast<double>(weights.size());
  EXPECT_NEAR(std::ranges::max(weights), bound, bound / 1000);
  EXPECT_NEAR(std::ranges::min(weights), -bound, bound / 1000);
  EXPECT_NEAR(variance, bound * bound / 3, bound * bound / 200);
}

TEST(Builder, InfersShapesAndNamesLayersByTheirPath) {
  const Layer features =
      nn::sequential({nn::conv2d(4, 3, {.stride = 2, .padding = 1, .bias = false}), nn::dropout(0.5)});
  const Model model = build_model(nn::sequential({features, nn::flatten(), nn::linear(3)}),
                                  {.name = "small", .input_shape = {2, 9, 6}, .batch_size = 5});
  must(validate(model));
  EXPECT_EQ(to_text(model.training), R"(symbol batch from 1, for example 5
%0 = data input: float32[batch, 2, 9, 6]
%1 = state 0.0.weight: float32[4, 2, 3, 3]
%5 = state 2.weight: float32[3, 60]
%6 = state 2.bias: float32[3]
%2 = aten.conv2d.default(%0, %1, None, [2, 2], [1, 1])  # 0.0
%3 = aten.dropout.default(%2, 0.5, True)  # 0.1
%4 = aten.flatten.using_ints(%3, 1)  # 1
%7 = aten.linear.default(%4, %5, %6)  # 2
output output: float32[batch, 3] = %7
)");
  EXPECT_NE(to_text(model.evaluation.value()).find("dropout.default(%2, 0.5, False)"), std::string::npos);
}

TEST(Losses, EachSpellingGivesItsOperatorAndTarget) {
  const std::vector<std::array<std::string, 3>> cases = {
      {"CrossEntropyLoss", "aten.cross_entropy_loss.default", "int64[batch]"},
      {"nll_loss", "aten.nll_loss_nd.default", "int64[batch]"},
      {"BCEWithLogitsLoss", "aten.binary_cross_entropy_with_logits.default", "float32[batch, 2]"},
      {"MSE", "aten.mse_loss.default", "float32[batch, 2]"},
      {"mae", "aten.l1_loss.default", "float32[batch, 2]"},
      {"huber", "aten.huber_loss.default", "float32[batch, 2]"},
      {"kl-div", "aten.kl_div.default", "float32[batch, 2]"},
  };
  for (const auto& [name, op, target] : cases) {
    Model model = builtin("xor");
    must(set_loss(model, name));
    must(validate(model));
    EXPECT_EQ(model.loss.value().operations.front().op, op);
    EXPECT_EQ(describe(model.loss.value(), target_inputs(model).at(0).input->spec), target);
  }
}

TEST(Losses, ClassesLieAlongAxisOne) {
  Model model = build_model(nn::conv2d(5, 1), {.input_shape = {3, 8, 6}});
  must(set_loss(model, "cross_entropy"));
  EXPECT_EQ(describe(model.loss.value(), target_inputs(model).at(0).input->spec), "int64[batch, 8, 6]");
}

TEST(Losses, TheTargetsChooseTheForm) {
  Model model = build_model(nn::linear(5), {.input_shape = {3, 8}});
  must(set_loss(model, "cross_entropy"));
  must(validate(model));
  const auto chosen_by = [&](DType dtype, const Shape& shape) {
    const Program& loss = *loss_for(model, std::vector{Tensor(dtype, shape).view()});
    return describe(loss, inputs_of(loss, InputRole::kTarget).at(0)->spec);
  };
  EXPECT_EQ(chosen_by(DType::kFloat32, {9}), "int64[batch, 5]");
  EXPECT_EQ(chosen_by(DType::kInt32, {9, 3}), "int64[batch, 3]");
  EXPECT_EQ(chosen_by(DType::kFloat64, {9, 3, 5}), "float32[batch, 3, 5]");
}

TEST(Losses, RefusalsLeaveTheModelAlone) {
  Model model = builtin("xor");
  EXPECT_TRUE(fails_with(set_loss(model, "bce"), {"'bce'", "binary_cross_entropy_with_logits, mse"}));
  EXPECT_TRUE(fails_with(set_loss(model, "loss"), {"unknown loss"}));
  EXPECT_TRUE(model == builtin("xor"));
  model.training.outputs[0].spec.shape.pop_back();
  EXPECT_TRUE(fails_with(set_loss(model, "nll"), {"[batch, classes, ...]", "float32[batch]"}));
  model.training.outputs[0].role = OutputRole::kLoss;
  EXPECT_TRUE(fails_with(set_loss(model, "mse"), {"its own loss"}));
}

TEST(Trainable, PatternsChooseByNameOrAlias) {
  Model model = builtin("xor");
  model.state[0].aliases = {"tied.weight"};
  const auto choose = [&](const std::vector<std::string>& patterns) {
    return set_trainable(model, patterns);
  };
  must(choose({"linear2.*"}));
  EXPECT_EQ(trained_names(model), "linear2.weight linear2.bias");
  must(choose({"tied*", "linear[!1].b?as"}));
  EXPECT_EQ(trained_names(model), "linear1.weight linear2.bias");

  EXPECT_TRUE(fails_with(choose({"*", "linear2"}), {"'linear2' matches no", "nearest is 'linear2.*'"}));
  EXPECT_TRUE(fails_with(choose({"head"}), {"like 'linear1.weight'"}));
  EXPECT_TRUE(fails_with(choose({}), {"no pattern"}));
  EXPECT_EQ(trained_names(model), "linear1.weight linear2.bias");
}

TEST(StateDict, LoadingConvertsTypesAndRefusesMisfits) {
  Model model = builtin("xor", 1);
  NamedTensors other = state_dict(builtin("xor", 2));
  other[0].tensor = Tensor(other[0].tensor.view(), DType::kFloat64);
  must(load_state_dict(model, other));
  EXPECT_TRUE(model == builtin("xor", 2));

  other = state_dict(builtin("xor", 3));
  other.back().tensor = Tensor(DType::kFloat32, {3});
  EXPECT_TRUE(fails_with(load_state_dict(model, other), {"'linear2.bias'", "[2]", "[3]"}));
  other.back().name = "linear2.bais";
  EXPECT_TRUE(fails_with(load_state_dict(model, other), {"nearest is 'linear2.bias'"}));
  other.pop_back();
  EXPECT_TRUE(fails_with(load_state_dict(model, other), {"'linear2.bias'", "missing"}));
  EXPECT_TRUE(model == builtin("xor", 2));
}

// For the bias of the last layer.
void add_output(Model& model, OutputRole role) {
  const ProgramInput& bias = model.training.inputs.back();
  model.training.outputs.push_back({role, bias.name, bias.value, bias.spec});
}

void nest_too_deeply(Model& model) {
  Argument& argument = model.training.operations[0].arguments[0].argument;
  for (int depth = 0; depth <= kMaxListDepth; ++depth) argument = {Argument::List{argument}};
}

void tie_many_names(Model& model) {
  StateTensor& state =
      model.state.emplace_back(StateTensor{.name = "big", .value = Tensor(DType::kFloat32, {1 << 18})});
  for (int i = 0; i < 100; ++i) state.aliases.push_back(text("copy", i));
}

TEST(Validate, NamesEachKindOfFault) {
  const std::vector<std::pair<std::string_view, std::function<void(Model&)>>> faults = {
      {"defined twice", [](Model& m) { m.training.operations[1].results[0] = {0}; }},
      {"%99 is out of range", [](Model& m) { m.training.inputs[0].value = {99}; }},
      {"before it is defined",
       [](Model& m) { std::swap(m.training.operations[0], m.training.operations[1]); }},
      {"output 'output': value %-1", [](Model& m) { m.training.outputs[0].value = {-1}; }},
      {"no output", [](Model& m) { m.training.outputs.clear(); }},
      {"follows a named one", [](Model& m) { m.training.operations[0].arguments[1].name = "weight"; }},
      {"nest deeper", nest_too_deeply},
      {"uses symbol 1", [](Model& m) { m.training.inputs[0].spec.shape[0].symbol = 1; }},
      {"scale 0", [](Model& m) { m.training.inputs[0].spec.shape[0].scale = 0; }},
      {"negative size", [](Model& m) { m.training.inputs[0].spec.shape[1].constant = -2; }},
      {"symbol 'batch'", [](Model& m) { m.training.symbols[0].min = 5; }},
      {"takes no data", [](Model& m) { m.training.inputs[0].role = InputRole::kTarget; }},
      {"two tensors are named", [](Model& m) { m.state[0].aliases = {"linear2.bias"}; }},
      {"no tensor named 'linear2.bias'", [](Model& m) { m.state.pop_back(); }},
      {"the model holds float32[3]", [](Model& m) { m.state[1].value = Tensor(DType::kFloat32, {3}); }},
      {"marked trainable", [](Model& m) { m.state[0].kind = StateKind::kBuffer; }},
      {"tied names", tie_many_names},
      {"is not a buffer", [](Model& m) { add_output(m, OutputRole::kStateUpdate); }},
      {"gradients but no loss", [](Model& m) { add_output(m, OutputRole::kGradient); }},
      {"one floating-point number", [](Model& m) { add_output(m, OutputRole::kLoss); }},
      {"1 predictions, but should have 2", [](Model& m) { add_output(m, OutputRole::kOutput); }},
      {"evaluation program: 'input' is int64",
       [](Model& m) { m.evaluation.emplace(m.training).inputs[0].spec.dtype = DType::kInt64; }},
      {"1 means but 0 deviations", [](Model& m) { m.data.input_scales = {{.mean = {0}}}; }},
      {"deviation above 0", [](Model& m) { m.data.input_scales = {{.mean = {0}, .deviation = {0}}}; }},
  };
  for (const auto& [message, damage] : faults) {
    Model model = builtin("xor");
    damage(model);
    EXPECT_TRUE(fails_with(validate(model), {message}));
  }
}

TEST(Validate, TextMustBeUtf8) {
  Model model = builtin("xor");
  model.name = "na\u00efve \u6a21\u578b \U0001F426";
  must(validate(model));
  for (const char* bad : {"\x80", "\xC3", "\xC3(", "\xC0\xAF", "\xED\xA0\x80", "\xF4\x90\x80\x80", "\xFF"}) {
    model.name = bad;
    EXPECT_TRUE(fails_with(validate(model), {"name is not UTF-8"}));
  }
}

}  // namespace
}  // namespace redpoll
