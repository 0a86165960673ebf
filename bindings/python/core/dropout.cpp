#include "dropout.h"

#include <algorithm>
#include <array>

namespace redpoll::python {
namespace {

/// Where an operator's ATen schema has the probability.
struct Probability {
  std::string_view op;
  size_t position;
  std::string_view name;
};

constexpr auto kProbabilities = std::to_array<Probability>({
    {"aten.dropout.default", 1, "p"},
    {"aten.native_dropout.default", 1, "p"},
    {"aten.feature_dropout.default", 1, "p"},
    {"aten.alpha_dropout.default", 1, "p"},
    {"aten.feature_alpha_dropout.default", 1, "p"},
    {"aten.scaled_dot_product_attention.default", 4, "dropout_p"},
    {"aten.lstm.input", 5, "dropout"},
    {"aten.gru.input", 5, "dropout"},
    {"aten.rnn_tanh.input", 5, "dropout"},
    {"aten.rnn_relu.input", 5, "dropout"},
});

Argument* find_probability(Operation& operation) {
  std::string op = operation.op;
  if (const size_t mark = op.find("_."); mark != std::string::npos) op.erase(mark, 1);  // in place
  const auto* known = std::ranges::find(kProbabilities, op, &Probability::op);
  if (known == kProbabilities.end()) return nullptr;
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    NamedArgument& given = operation.arguments[i];
    if (given.name.empty() ? i == known->position : given.name == known->name) return &given.argument;
  }
  return nullptr;
}

Status switch_off(Program& program) {
  const Argument zero{0.0};
  for (Operation& operation : program.operations) {
    Argument* probability = find_probability(operation);
    if (probability == nullptr || *probability == zero) continue;
    if (!outputs_of(program, OutputRole::kGradient).empty()) {
      return unsupported(
          "dropout cannot be switched off in a model that holds its own backward graph; "
          "export it again without dropout");
    }
    *probability = zero;
  }
  return {};
}

}  // namespace

Result<Model> without_dropout(Model model) {
  RP_TRY(switch_off(model.training));
  if (model.evaluation) RP_TRY(switch_off(*model.evaluation));
  if (model.loss) RP_TRY(switch_off(*model.loss));
  for (Program& loss : model.other_losses) RP_TRY(switch_off(loss));
  return model;
}

}  // namespace redpoll::python
