#include "engine/model/losses.h"

#include <algorithm>
#include <array>
#include <cctype>

namespace redpoll {
namespace {

enum class Target : uint8_t {
  kClassIndex,  // the classes lie along axis 1, as in PyTorch
  kTokenIndex,  // they lie along the last axis, as in [batch, time, classes]
  kLikeOutput,
};

struct Loss {
  std::string_view name;
  std::string_view op;
  Target target;
  std::array<std::string_view, 2> other_names;
};

constexpr std::array<Loss, 7> kLosses = {{
    {"cross_entropy",
     "aten.cross_entropy_loss.default",
     Target::kClassIndex,
     {"ce", "softmax_cross_entropy"}},
    {"nll", "aten.nll_loss_nd.default", Target::kClassIndex, {"negative_log_likelihood"}},
    // Plain "bce" is left out: PyTorch's takes probabilities, so it would silently mean something else.
    {"binary_cross_entropy_with_logits",
     "aten.binary_cross_entropy_with_logits.default",
     Target::kLikeOutput,
     {"bce_with_logits", "binary_with_logits"}},
    {"mse", "aten.mse_loss.default", Target::kLikeOutput, {"mean_squared_error"}},
    {"l1", "aten.l1_loss.default", Target::kLikeOutput, {"mae", "mean_absolute_error"}},
    {"huber", "aten.huber_loss.default", Target::kLikeOutput, {"smooth_l1"}},  // equal at their defaults
    {"kl_div", "aten.kl_div.default", Target::kLikeOutput, {"kl", "kl_divergence"}},
}};

// Lower-case letters and digits without a final "loss", so that "CrossEntropyLoss" is "cross_entropy".
std::string canonical_name(std::string_view name) {
  std::string canonical;
  for (const char character : name) {
    const auto code = static_cast<unsigned char>(character);
    if (std::isalnum(code) != 0) canonical += static_cast<char>(std::tolower(code));
  }
  if (canonical.ends_with("loss")) canonical.resize(canonical.size() - 4);
  return canonical;
}

Result<const Loss*> find_loss(std::string_view name) {
  const std::string wanted = canonical_name(name);
  const auto is_wanted = [&](std::string_view known) {
    return !known.empty() && canonical_name(known) == wanted;
  };
  for (const Loss& loss : kLosses) {
    if (is_wanted(loss.name) || std::ranges::any_of(loss.other_names, is_wanted)) return &loss;
  }
  return invalid("unknown loss ", quote(name), "; the losses are ", join(loss_names()));
}

// A program with an input for each of the model's outputs, and only the symbols that those use.
Program taking_predictions(const Program& training) {
  Program program;
  std::vector<int32_t> renumbered(training.symbols.size(), Size::kNoSymbol);
  for (const ProgramOutput* output : outputs_of(training, OutputRole::kOutput)) {
    TensorSpec spec = output->spec;
    for (Size& size : spec.shape) {
      if (size.is_fixed()) continue;
      if (renumbered[size.symbol] == Size::kNoSymbol) {
        renumbered[size.symbol] = static_cast<int32_t>(program.symbols.size());
        program.symbols.push_back(training.symbols[size.symbol]);
      }
      size.symbol = renumbered[size.symbol];
    }
    const ValueRef value{static_cast<int32_t>(program.inputs.size())};
    program.inputs.push_back({InputRole::kPrediction, output->name, value, std::move(spec)});
  }
  return program;
}

// The kinds of target that a loss takes for this output, the usual one first.
Result<std::vector<Target>> target_kinds(const Loss& loss, const Program& program) {
  const TensorSpec& spec = program.inputs.front().spec;
  const bool has_classes = loss.target == Target::kClassIndex;
  if (!is_floating(spec.dtype) || spec.shape.size() < (has_classes ? 2U : 1U)) {
    return invalid("loss ", loss.name, " needs floats of shape [batch, ", has_classes ? "classes, " : "",
                   "...], but the model's output is ", describe(program, spec));
  }
  if (!has_classes) return std::vector{loss.target};
  const bool per_token = spec.shape.size() > 2 && spec.shape.back().is_fixed();
  // A free axis holds time and not classes, also in a batch where the two happen to be as long.
  if (per_token && !spec.shape[1].is_fixed()) return std::vector{Target::kTokenIndex};
  std::vector kinds{Target::kClassIndex};
  if (per_token) kinds.push_back(Target::kTokenIndex);
  if (loss.name == "cross_entropy") kinds.push_back(Target::kLikeOutput);
  return kinds;
}

// Appends an operation with one result, and returns that result.
ValueRef append(Program& program, std::string_view op, const Argument::List& arguments) {
  const ValueRef result{static_cast<int32_t>(value_count(program))};
  Operation operation{.op = std::string(op), .results = {result}, .module = "loss"};
  for (const Argument& argument : arguments) operation.arguments.push_back({"", argument});
  program.operations.push_back(std::move(operation));
  return result;
}

ValueRef append_loss(Program& program, const Loss& loss, ValueRef prediction, ValueRef target) {
  if (loss.name != "kl_div") return append(program, loss.op, {{prediction}, {target}});
  // A divergence is summed over each example, and averaged only over the batch: PyTorch's "batchmean".
  constexpr int64_t kSum = 2;  // ATen's code for that reduction
  const ValueRef sum = append(program, loss.op, {{prediction}, {target}, {kSum}});
  const ValueRef batch = append(program, "aten.sym_size.int", {{prediction}, {int64_t{0}}});
  return append(program, "aten.div.Tensor", {{sum}, {batch}});
}

Program loss_program(Program program, const Loss& loss, Target kind) {
  ValueRef prediction = program.inputs.front().value;
  TensorSpec spec = program.inputs.front().spec;
  const TensorSpec scalar{spec.dtype, {}};
  const auto rank = static_cast<int64_t>(spec.shape.size());
  if (kind != Target::kLikeOutput) {
    spec.dtype = DType::kInt64;
    spec.shape.erase(spec.shape.begin() + (kind == Target::kClassIndex ? 1 : rank - 1));
  }
  const ValueRef target{static_cast<int32_t>(program.inputs.size())};
  program.inputs.push_back({InputRole::kTarget, "target", target, std::move(spec)});
  if (kind == Target::kTokenIndex) {
    Argument::List order = {{int64_t{0}}, {rank - 1}};
    for (int64_t axis = 1; axis < rank - 1; ++axis) order.push_back({axis});
    prediction = append(program, "aten.permute.default", {{prediction}, {order}});
  }
  const ValueRef result = append_loss(program, loss, prediction, target);
  program.outputs.push_back({OutputRole::kLoss, "loss", result, scalar});
  return program;
}

}  // namespace

std::vector<std::string> loss_names() {
  return map_each(kLosses, [](const Loss& loss) { return std::string(loss.name); });
}

Result<std::string> loss_named(std::string_view spelling) {
  const Loss* loss = RP_TRY(find_loss(spelling));
  return std::string(loss->name);
}

Status set_loss(Model& model, std::string_view name) {
  const Loss& loss = *RP_TRY(find_loss(name));
  if (!outputs_of(model.training, OutputRole::kLoss).empty()) {
    return invalid("the model computes its own loss, which ", loss.name, " cannot replace; leave `loss` out");
  }
  const Program program = taking_predictions(model.training);
  if (program.inputs.empty()) return invalid("the model has no output for loss ", loss.name, " to judge");

  const std::vector<Target> kinds = RP_TRY(target_kinds(loss, program));
  const auto program_for = [&](Target kind) { return loss_program(program, loss, kind); };
  model.loss = program_for(kinds[0]);
  model.other_losses = map_each(std::span(kinds).subspan(1), program_for);
  return {};
}

}  // namespace redpoll
