#include "data/labels.h"

#include <algorithm>

namespace redpoll {
namespace {

// Each of these has the arguments `self, target, weight, reduction, ignore_index`.
constexpr std::string_view kClassLosses[] = {"cross_entropy_loss", "nll_loss",         "nll_loss_nd",
                                             "nll_loss2d",         "nll_loss_forward", "nll_loss2d_forward"};
constexpr std::string_view kBinaryLoss = "binary_cross_entropy_with_logits";
constexpr int64_t kMean = 1;  // ATen's code for that reduction

// Neither kind changes which class scores best; the second moves elements to other axes.
constexpr std::string_view kKeepingAxes[] = {"to",    "_to_copy",    "clone",        "contiguous",
                                             "alias", "log_softmax", "_log_softmax", "type_as"};
constexpr std::string_view kMovingAxes[] = {"view",    "reshape",   "_unsafe_view", "flatten",  "squeeze",
                                            "movedim", "unsqueeze", "permute",      "transpose"};

// "view", of "aten.view.default".
std::string_view name_of(const Operation& operation) {
  const std::string_view rest = std::string_view(operation.op).substr(operation.op.find('.') + 1);
  return rest.substr(0, rest.find('.'));
}

bool is_among(const Operation& operation, std::span<const std::string_view> names) {
  return std::ranges::count(names, name_of(operation)) > 0;
}

template <class T>
std::optional<T> argument(const Operation& operation, size_t position, std::string_view name) {
  for (size_t i = 0; i < operation.arguments.size(); ++i) {
    const NamedArgument& given = operation.arguments[i];
    if (given.name.empty() ? i != position : given.name != name) continue;
    if (const T* value = std::get_if<T>(&given.argument.value)) return *value;
  }
  return std::nullopt;
}

enum class Path : uint8_t { kNone, kStraight, kRearranged };

// How `value` comes from `source`, if it holds the same elements.
Path path_between(const Program& program, ValueRef source, std::optional<ValueRef> value) {
  Path path = Path::kStraight;
  for (auto step = program.operations.rbegin(); value && value != source; ++step) {
    if (step == program.operations.rend()) return Path::kNone;
    if (std::ranges::count(step->results, *value) == 0) continue;
    if (is_among(*step, kMovingAxes)) {
      path = Path::kRearranged;
    } else if (!is_among(*step, kKeepingAxes)) {
      return Path::kNone;
    }
    value = argument<ValueRef>(*step, 0, "self");
  }
  return value ? path : Path::kNone;
}

// Reads the program that holds the loss: one of its own, or the model's training program.
class LossReader {
 public:
  LossReader(const Program& program, const ProgramInput& target)
      : program_(program), target_(target), target_shape_(example_shape(program, target.spec)) {
    for (const ProgramInput* input : inputs_of(program, InputRole::kPrediction))
      outputs_.push_back({input->value, &input->spec});
    for (const ProgramOutput* output : outputs_of(program, OutputRole::kOutput))
      outputs_.push_back({output->value, &output->spec});
  }

  Labels read() const {
    bool altered = false;
    for (const Operation& operation : program_.operations) {
      if (!is_among(operation, kClassLosses) && name_of(operation) != kBinaryLoss) continue;
      if (path_between(program_, target_.value, argument<ValueRef>(operation, 1, "target")) != Path::kNone)
        return judged_by(operation);
      altered = true;
    }
    // Labels that the loss shifts or renumbers cannot be held against the output as they are.
    return altered ? Labels{} : guessed({});
  }

 private:
  struct Output {
    ValueRef value;
    const TensorSpec* spec;
  };

  Labels judged_by(const Operation& loss) const {
    const bool binary = name_of(loss) == kBinaryLoss;
    const bool indices = !binary && !is_floating(target_.spec.dtype);
    Labels labels;
    if (indices) {
      labels.ignored = argument<int64_t>(loss, 4, "ignore_index").value_or(kIgnoredLabel);
      labels.averaged = argument<int64_t>(loss, 3, "reduction").value_or(kMean) == kMean;
    }
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const Path path = path_between(program_, outputs_[i].value, argument<ValueRef>(loss, 0, "self"));
      if (path == Path::kNone) continue;
      const Shape shape = example_shape(program_, *outputs_[i].spec);
      const bool straight = path == Path::kStraight && shape.size() > 1;
      if (binary && element_count(shape) == element_count(target_shape_)) return {LabelKind::kYesOrNo, i};
      if (!binary && !indices && straight && shape == target_shape_) return {LabelKind::kProbabilities, i, 1};
      const std::optional<size_t> axis = straight ? 1 : class_axis(shape, target_shape_);
      if (!indices || !axis) break;
      labels.kind = LabelKind::kClass;
      labels.output = i;
      labels.axis = *axis;
      if (outputs_[i].spec->shape[*axis].is_fixed()) labels.classes = shape[*axis];
      return labels;
    }
    return guessed(labels);
  }

  // By types and shapes alone, from the first output that suits.
  Labels guessed(Labels labels) const {
    if (is_floating(target_.spec.dtype)) return labels;
    for (size_t i = 0; i < outputs_.size() && labels.kind == LabelKind::kUnknown; ++i) {
      const Shape shape = example_shape(program_, *outputs_[i].spec);
      labels.output = i;
      if (!is_floating(outputs_[i].spec->dtype)) {
        if (element_count(shape) == element_count(target_shape_)) labels.kind = LabelKind::kSameAsOutput;
      } else if (const std::optional<size_t> axis = class_axis(shape, target_shape_)) {
        labels.kind = LabelKind::kClass;
        labels.axis = *axis;
      }
    }
    return labels;
  }

  const Program& program_;
  const ProgramInput& target_;
  Shape target_shape_;
  std::vector<Output> outputs_;
};

Labels labels_in(const Program& program) {
  const std::vector<const ProgramInput*> targets = inputs_of(program, InputRole::kTarget);
  return targets.empty() ? Labels{} : LossReader(program, *targets[0]).read();
}

}  // namespace

Labels labels_of(const Model& model, const DataLayout& fitted) {
  if (model.other_losses.empty()) return labels_of(model);
  const std::vector<Shape> shapes = batch_shapes(fitted, 1);
  std::vector<TensorView> targets;
  for (size_t i = fitted.data_count; i < shapes.size(); ++i)
    targets.push_back({fitted.columns[i].dtype, shapes[i]});
  return labels_in(*loss_for(model, targets));
}

Labels labels_of(const Model& model) { return labels_in(model.loss ? *model.loss : model.training); }

int64_t loss_weight(const Labels& labels, std::span<const TensorView> targets, int64_t rows) {
  if (!labels.averaged || targets[0].dtype != DType::kInt64) return rows;
  const auto count = static_cast<size_t>(rows * element_count(targets[0].shape.subspan(1)));
  return static_cast<int64_t>(count) -
         std::ranges::count(targets[0].as<int64_t>().first(count), labels.ignored);
}

std::optional<size_t> class_axis(ShapeView scores, ShapeView labels) {
  if (scores.size() < 2) return std::nullopt;
  Shape wanted(labels.begin(), labels.end());
  std::erase(wanted, 1);
  // Sequence models put the classes last, and PyTorch's losses put them second.
  for (const size_t axis : {scores.size() - 1, size_t{1}}) {
    Shape rest(scores.begin(), scores.end());
    rest.erase(rest.begin() + static_cast<ptrdiff_t>(axis));
    std::erase(rest, 1);
    if (scores[axis] > 1 && rest == wanted) return axis;
  }
  return std::nullopt;
}

}  // namespace redpoll
