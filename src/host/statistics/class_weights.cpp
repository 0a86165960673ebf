#include "host/statistics/class_weights.h"

#include <algorithm>

#include "device/data/labels/labels.h"

namespace redpoll {
namespace {

constexpr double kMaxClassWeight = 100;
constexpr const char* kWeightsName = "loss.class_weights";
constexpr const char* kPositiveWeightName = "loss.positive_weight";

// ATen's codes for its reductions.
constexpr int64_t kUnreduced = 0;
constexpr int64_t kMeanReduction = 1;

void put_constant(Model& model, const char* name, const std::vector<double>& numbers) {
  const Shape shape{std::ssize(numbers)};
  std::erase_if(model.state, [&](const StateTensor& state) { return state.name == name; });
  model.state.push_back({.name = name,
                         .kind = StateKind::kConstant,
                         .trainable = false,
                         .value = Tensor({DType::kFloat64, shape, numbers.data()}, DType::kFloat32)});
}

Argument constant_input(Program& loss, const char* name, int64_t size) {
  const ValueRef value{static_cast<int32_t>(value_count(loss))};
  loss.inputs.push_back({InputRole::kState, name, value, {.shape = {Size{size}}}});
  return {value};
}

// Names the arguments after the scores and the target, and takes out the weights and the reduction. False
// unless those were the defaults.
bool strip_weighting(Operation& operation, std::span<const char* const> names) {
  bool is_plain = operation.arguments.size() <= 2 + names.size();
  for (size_t i = 2; is_plain && i < operation.arguments.size(); ++i) {
    if (operation.arguments[i].name.empty()) operation.arguments[i].name = names[i - 2];
  }
  std::erase_if(operation.arguments, [&](const NamedArgument& one) {
    if (!one.name.ends_with("weight") && one.name != "reduction") return false;
    is_plain = is_plain && (one.argument == Argument() || one.argument == Argument{kMeanReduction});
    return true;
  });
  return is_plain;
}

// False if the program does not end with a loss that can be weighed.
bool weigh_loss(Program& loss, bool is_binary, int64_t classes) {
  if (std::ranges::count(loss.inputs, kWeightsName, &ProgramInput::name) > 0) return true;
  if (loss.operations.empty() || loss.operations.back().results != std::vector{loss.outputs[0].value})
    return false;
  Operation& last = loss.operations.back();
  if (is_binary) {
    if (last.op != "aten.binary_cross_entropy_with_logits.default" ||
        !strip_weighting(last, std::array{"weight", "pos_weight", "reduction"}))
      return false;
    last.arguments.push_back({"weight", constant_input(loss, kWeightsName, 1)});
    last.arguments.push_back({"pos_weight", constant_input(loss, kPositiveWeightName, 1)});
    return true;
  }
  constexpr std::array kLikelihoods{"aten.cross_entropy_loss.default", "aten.nll_loss_nd.default",
                                    "aten.nll_loss.default"};
  if (std::ranges::count(kLikelihoods, last.op) == 0 ||
      !strip_weighting(last, std::array{"weight", "reduction", "ignore_index", "label_smoothing"}))
    return false;
  last.arguments.push_back({"weight", constant_input(loss, kWeightsName, classes)});
  last.arguments.push_back({"reduction", {kUnreduced}});
  const ValueRef mean{static_cast<int32_t>(value_count(loss))};
  loss.operations.push_back({.op = "aten.mean.default",
                             .arguments = {{"", {loss.outputs[0].value}}},
                             .results = {mean},
                             .module = "loss"});
  loss.outputs[0].value = mean;
  return true;
}

}  // namespace

std::vector<double> balanced_weights(std::span<const Estimate> counts) {
  // Noise may have made a count far too small, and its weight would then be far too large.
  std::vector<double> weights;
  double total = 0;
  for (const Estimate& count : counts)
    total += weights.emplace_back(std::max({count.value, count.high / 2, 0.0}));
  const double even = total / static_cast<double>(counts.size());
  for (double& weight : weights) weight = weight * kMaxClassWeight > even ? even / weight : kMaxClassWeight;
  return weights;
}

Status weigh_classes(Model& model, std::vector<double> weights) {
  const Labels labels = labels_of(model);
  const bool is_binary = labels.kind == LabelKind::kYesOrNo && weights.size() == 2;
  const int64_t classes = labels.classes.value_or(0);
  bool is_weighed = model.loss && labels.formula.is_identity() &&
                    (is_binary || classes >= std::ssize(weights)) &&
                    weigh_loss(*model.loss, is_binary, classes);
  for (Program& other : model.other_losses) is_weighed = is_weighed && weigh_loss(other, is_binary, classes);
  if (!is_weighed) {
    return invalid("it needs a loss over ", weights.size(),
                   " classes that has no weights of its own: a mean cross_entropy or nll, or for two "
                   "classes binary_cross_entropy_with_logits");
  }
  if (is_binary) put_constant(model, kPositiveWeightName, {weights[1] / weights[0]});
  weights.resize(is_binary ? 1 : static_cast<size_t>(classes), 1);
  put_constant(model, kWeightsName, weights);
  return {};
}

}  // namespace redpoll
