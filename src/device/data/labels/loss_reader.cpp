// `labels_of`: finds the loss among a program's operations, and from it what a target means.
#include <cmath>

#include "device/data/labels/loss_trace.h"

namespace redpoll {
namespace loss_trace {
namespace {

constexpr int64_t kMean = 1;  // ATen's code for that reduction

struct KnownLoss {
  std::string_view name;
  LabelKind kind;
  LabelRange range = LabelRange::kAny;
  OutputForm form = OutputForm::kLogits;
  size_t target_position = 1;
};

// Those of `kClass` have the arguments `self, target, weight, reduction, ignore_index`, but for the last.
constexpr KnownLoss kKnownLosses[] = {
    {"cross_entropy_loss", LabelKind::kClass},
    {"nll_loss", LabelKind::kClass},
    {"nll_loss_nd", LabelKind::kClass},
    {"nll_loss2d", LabelKind::kClass},
    {"nll_loss_forward", LabelKind::kClass},
    {"nll_loss2d_forward", LabelKind::kClass},
    {"multi_margin_loss", LabelKind::kClass},
    {"kl_div", LabelKind::kProbabilities, LabelRange::kZeroToOne},
    {"binary_cross_entropy_with_logits", LabelKind::kYesOrNo, LabelRange::kZeroToOne},
    {"binary_cross_entropy", LabelKind::kYesOrNo, LabelRange::kZeroToOne, OutputForm::kProbabilities},
    {"soft_margin_loss", LabelKind::kYesOrNo, LabelRange::kSign},
    {"hinge_embedding_loss", LabelKind::kUnknown, LabelRange::kSign},
    {"cosine_embedding_loss", LabelKind::kUnknown, LabelRange::kSign, OutputForm::kLogits, 2},
    {"margin_ranking_loss", LabelKind::kUnknown, LabelRange::kSign, OutputForm::kLogits, 2},
    {"poisson_nll_loss", LabelKind::kNumber, LabelRange::kNotNegative},
    {"mse_loss", LabelKind::kNumber},
    {"l1_loss", LabelKind::kNumber},
    {"huber_loss", LabelKind::kNumber},
    {"smooth_l1_loss", LabelKind::kNumber},
};

// Losses that are written out around a product with the target.
constexpr KnownLoss kTimesLogSigmoid{"", LabelKind::kYesOrNo, LabelRange::kZeroToOne};
constexpr KnownLoss kTimesLogSoftmax{"", LabelKind::kProbabilities};
constexpr KnownLoss kHinge{"", LabelKind::kYesOrNo, LabelRange::kSign};

// One use of a loss, on the target that is being read.
struct LossCall {
  const KnownLoss* known;
  const Operation* operation;
  std::optional<ValueRef> scores;
  std::optional<LabelRoute> labels;  // empty if they cannot be followed from the target
};

const Program& evaluated(const Model& model) { return model.evaluation ? *model.evaluation : model.training; }

// How the program makes that output, as far back as its scores keep their order.
ScoreRoute ending_of(const Program& program, size_t output) {
  const std::vector<const ProgramOutput*> outputs = outputs_of(program, OutputRole::kOutput);
  if (output >= outputs.size()) return {};
  const std::vector<ScoreRoute> routes = Tracer(program).routes_to(outputs[output]->value);
  const auto formed =
      std::ranges::find_if(routes, [](const ScoreRoute& one) { return one.value_form.has_value(); });
  return formed == routes.end() || formed->is_rescaled ? ScoreRoute() : *formed;
}

// Probabilities if the model ends that output with a sigmoid or a softmax when it is evaluated.
OutputForm form_by_last_operation(const Model& model, size_t output) {
  return ending_of(evaluated(model), output).value_form.value_or(OutputForm::kLogits);
}

// The number of tokens in each table that the model looks its inputs up in.
std::vector<int64_t> vocabularies_of(const Program& program) {
  std::vector<const ProgramInput*> tokens = inputs_of(program, InputRole::kData);
  std::erase_if(tokens, [](const ProgramInput* input) { return is_floating(input->spec.dtype); });
  if (tokens.empty()) return {};
  const std::vector<bool> is_token = Tracer(program).dependents_of(tokens);
  std::vector<int64_t> sizes;
  for (const Operation& operation : program.operations) {
    if (!is_among(operation, {"embedding", "one_hot"})) continue;
    const bool is_table = name_of(operation) == "embedding";
    const std::optional<ValueRef> ids = argument<ValueRef>(operation, is_table ? 1 : 0, "indices");
    if (!ids || !is_token[static_cast<size_t>(ids->index)]) continue;
    const auto table =
        std::ranges::find(program.inputs, argument<ValueRef>(operation, 0, "weight"), &ProgramInput::value);
    if (!is_table) {
      sizes.push_back(argument<int64_t>(operation, 1, "num_classes").value_or(0));
    } else if (table != program.inputs.end() && !table->spec.shape.empty()) {
      sizes.push_back(table->spec.shape[0].constant);
    }
  }
  return sizes;
}

class LossReader {
 public:
  LossReader(const Model& model, const Program& program, const ProgramInput& target)
      : model_(model),
        program_(program),
        tracer_(program),
        target_(target),
        target_shape_(example_shape(program, target.spec)) {
    for (const ProgramInput* input : inputs_of(program, InputRole::kPrediction))
      outputs_.push_back({input->value, &input->spec, example_shape(program, input->spec)});
    for (const ProgramOutput* output : outputs_of(program, OutputRole::kOutput))
      outputs_.push_back({output->value, &output->spec, example_shape(program, output->spec)});
  }

  Labels read() const {
    const std::optional<LossCall> call = find_loss();
    if (!call) return guessed({});
    Labels labels = call->labels ? labels_from(*call, *call->labels) : with_altered_labels(*call);
    if (labels.range != LabelRange::kAny) labels.mask = find_mask(labels);
    labels.are_tokens = is_mean_likelihood(*call) && predicts_tokens(labels);
    return labels;
  }

 private:
  struct Output {
    ValueRef value;
    const TensorSpec* spec;
    Shape shape;
  };

  // An output, and how the scores that the loss takes come from it.
  struct Match {
    size_t output;
    ScoreRoute route;
  };

  // The first known loss that takes the target, or else one that is written out in plain operators, or else
  // one that takes it altered.
  std::optional<LossCall> find_loss() const {
    std::vector<LossCall> altered;
    for (const Operation& operation : program_.operations) {
      const KnownLoss* known = std::ranges::find(kKnownLosses, name_of(operation), &KnownLoss::name);
      if (known == std::end(kKnownLosses)) continue;
      LossCall call{known, &operation, argument<ValueRef>(operation, 0, "self"),
                    tracer_.route_from(target_, target_of(*known, operation))};
      if (call.labels) return call;
      altered.push_back(std::move(call));
    }
    for (const Operation& operation : program_.operations) {
      if (std::optional<LossCall> call = written_out_loss(operation)) return call;
    }
    const std::vector<bool> depends = tracer_.dependents_of(std::array{&target_});
    for (const LossCall& call : altered) {
      const std::optional<ValueRef> given = target_of(*call.known, *call.operation);
      if (given && depends[static_cast<size_t>(given->index)]) return call;
    }
    return std::nullopt;
  }

  static std::optional<ValueRef> target_of(const KnownLoss& known, const Operation& operation) {
    return argument<ValueRef>(operation, known.target_position, "target");
  }

  // `target * log_sigmoid(x)` as in `MultiLabelSoftMarginLoss`, `target * log_softmax(x)`, or the hinge
  // `relu(1 - target * x)`.
  std::optional<LossCall> written_out_loss(const Operation& operation) const {
    const auto operand = [&](const Operation& of) {
      return tracer_.producer(argument<ValueRef>(of, 0, "self"));
    };
    const Operation* margin =
        is_among(operation, {"relu", "clamp", "clamp_min"}) ? operand(operation) : nullptr;
    const bool is_hinge = margin != nullptr && name_of(*margin) == "rsub";
    const Operation* product = is_hinge ? operand(*margin) : &operation;
    if (product == nullptr || name_of(*product) != "mul") return std::nullopt;
    for (const size_t side : {size_t{0}, size_t{1}}) {
      const std::optional<ValueRef> other = argument<ValueRef>(*product, 1 - side, "");
      const Operation* logarithm = tracer_.producer(other);
      LossCall call{&kHinge, product, other};
      if (!is_hinge) {
        if (logarithm == nullptr || !is_among(*logarithm, {"log_sigmoid", "log_softmax"})) continue;
        const bool is_binary = name_of(*logarithm) == "log_sigmoid";
        call.known = is_binary ? &kTimesLogSigmoid : &kTimesLogSoftmax;
        if (is_binary) call.scores = argument<ValueRef>(*logarithm, 0, "self");
      }
      call.labels = tracer_.route_from(target_, argument<ValueRef>(*product, side, ""));
      // A formula here might be a weight, which would put sound labels out of range.
      const bool may_be_weighted =
          call.known == &kTimesLogSigmoid && call.labels && call.labels->formula(1) > 1;
      if (call.labels && !may_be_weighted && find_output(call)) return call;
    }
    return std::nullopt;
  }

  // A model that gives its own loss may take it from logits, and give their sigmoid as its output.
  std::optional<Match> find_output(const LossCall& call) const {
    const std::vector<ScoreRoute> to_loss = tracer_.routes_to(call.scores);
    for (size_t i = 0; i < outputs_.size(); ++i) {
      for (const ScoreRoute& to_output : tracer_.routes_to(outputs_[i].value)) {
        const auto met = std::ranges::find(to_loss, to_output.source, &ScoreRoute::source);
        if (met == to_loss.end() || to_output.is_sliced) continue;
        Match match{i, *met};
        match.route.is_rearranged = met->is_rearranged || to_output.is_rearranged;
        match.route.is_rescaled = met->is_rescaled || to_output.is_rescaled;
        if (to_output.value_form) match.route.source_form = to_output.value_form;
        const Shape& shape = outputs_[i].shape;
        if (!met->is_selected || (shape.size() == 2 && shape[1] == 1)) return match;
      }
    }
    return std::nullopt;
  }

  Labels labels_from(const LossCall& call, const LabelRoute& route) const {
    Labels labels{.form = call.known->form, .formula = route.formula, .range = call.known->range};
    const std::optional<Match> match = find_output(call);
    if (match) labels.output = match->output;
    LabelKind kind = call.known->kind;
    if (call.known->name == "cross_entropy_loss" && takes_probabilities(match)) {
      kind = LabelKind::kProbabilities;
      labels.range = LabelRange::kZeroToOne;
    }
    if (kind == LabelKind::kClass) return with_classes(call, route.alignment, match, std::move(labels));
    // A loss on some columns of the target says nothing of the others.
    if (route.alignment != Alignment()) return {};
    if (call.known->name == "kl_div" && argument<bool>(*call.operation, 3, "log_target").value_or(false) &&
        !labels.formula.call([](double a, double, double) { return std::exp(a); }, {labels.formula.result()}))
      return {};
    if (!match || element_count(outputs_[match->output].shape) != element_count(target_shape_)) return labels;
    if (kind == LabelKind::kNumber) return with_numbers(call, match->route, std::move(labels));
    if (kind == LabelKind::kProbabilities && !find_softmax_axis(call, *match, labels)) return labels;
    labels.kind = kind;
    labels.form = form_of(*match, labels);
    return labels;
  }

  bool takes_probabilities(const std::optional<Match>& match) const {
    return is_floating(target_.spec.dtype) &&
           (match ? outputs_[match->output].shape == target_shape_
                  : std::ranges::count(outputs_, target_shape_, &Output::shape) > 0);
  }

  static Labels with_numbers(const LossCall& call, const ScoreRoute& route, Labels labels) {
    if (route.is_rescaled || route.source_form || !labels.formula.is_identity()) return labels;
    labels.kind = LabelKind::kNumber;
    if (call.known->name == "poisson_nll_loss" &&
        argument<bool>(*call.operation, 2, "log_input").value_or(true))
      labels.form = OutputForm::kLogarithms;
    return labels;
  }

  bool find_softmax_axis(const LossCall& call, const Match& match, Labels& labels) const {
    const Shape& shape = outputs_[match.output].shape;
    const int64_t rank = std::ssize(shape);
    std::optional<int64_t> axis = match.route.softmax_axis;
    if (!axis) axis = ending_of(model_.training, match.output).softmax_axis;
    if (rank == 2 || call.known->name == "cross_entropy_loss") axis = 1;
    if (!axis || shape != target_shape_ || (rank > 2 && match.route.is_rearranged)) return false;
    labels.axis = static_cast<size_t>(*axis < 0 ? *axis + rank : *axis);
    if (labels.axis == 0 || labels.axis >= shape.size() || shape[labels.axis] < 2) return false;
    // A likelihood that is spelled out may take counts.
    labels.sum_to_one = labels.range != LabelRange::kAny;
    return true;
  }

  Labels with_classes(const LossCall& call, Alignment alignment, const std::optional<Match>& match,
                      Labels labels) const {
    if (call.known->name != "multi_margin_loss")
      labels.ignored = argument<int64_t>(*call.operation, 4, "ignore_index").value_or(kIgnoredLabel);
    labels.averaged = is_mean_likelihood(call) && target_.role == InputRole::kTarget;
    if (match) alignment.skipped_outputs = match->route.skipped;
    labels.alignment = alignment;
    if (!match) return alignment == Alignment() ? guessed(std::move(labels)) : labels;
    const Shape& shape = outputs_[match->output].shape;
    const bool is_sequence = shape.size() == 3 && target_shape_.size() == 2;
    if (!is_sequence && (match->route.is_sliced || alignment != Alignment())) return labels;
    std::optional<size_t> axis = class_axis(shape, target_shape_);
    if (!axis && is_sequence) axis = 2;
    if (!match->route.is_rearranged && shape.size() > 1) axis = 1;
    if (!axis) return guessed(std::move(labels));
    labels.kind = LabelKind::kClass;
    labels.axis = *axis;
    labels.form = form_of(*match, labels);
    if (outputs_[match->output].spec->shape[*axis].is_fixed()) labels.classes = shape[*axis];
    return labels;
  }

  // Labels that the loss alters in a way that we cannot follow cannot be compared with the output, unless
  // they were only made one-hot. A regression that alters its outputs too, as by taking logarithms of both,
  // leaves them in the same units.
  Labels with_altered_labels(const LossCall& call) const {
    for (const Operation& operation : program_.operations) {
      if (!is_among(operation, {"one_hot", "scatter"})) continue;
      const size_t position = name_of(operation) == "scatter" ? 2 : 0;
      const auto route = tracer_.route_from(target_, argument<ValueRef>(operation, position, "index"));
      if (route && route->alignment == Alignment()) return guessed({.formula = route->formula});
    }
    return call.known->kind == LabelKind::kNumber && !find_output(call) ? guessed({}) : Labels{};
  }

  // Fills in the kind by types and shapes alone, from the first output that suits.
  Labels guessed(Labels labels) const {
    for (size_t i = 0; i < outputs_.size(); ++i) {
      const bool has_scores = is_floating(outputs_[i].spec->dtype);
      const bool is_as_large = element_count(outputs_[i].shape) == element_count(target_shape_);
      const std::optional<size_t> axis = class_axis(outputs_[i].shape, target_shape_);
      if (is_floating(target_.spec.dtype)) {
        if (has_scores && is_as_large) labels.kind = LabelKind::kNumber;
      } else if (!has_scores) {
        if (is_as_large) labels.kind = LabelKind::kSameAsOutput;
      } else if (axis) {
        labels.kind = LabelKind::kClass;
        labels.axis = *axis;
        labels.form = form_by_last_operation(model_, i);
      }
      if (labels.kind == LabelKind::kUnknown) continue;
      labels.output = i;
      break;
    }
    return labels;
  }

  // The model's own last operation decides, since it may squash its scores only in evaluation. But
  // a loss that takes one logit learns the output's sign, even if that output is a sigmoid in training too.
  OutputForm form_of(const Match& match, const Labels& labels) const {
    const std::optional<OutputForm> ending = ending_of(evaluated(model_), match.output).value_form;
    const bool is_overruled =
        labels.kind == LabelKind::kYesOrNo && ending == ending_of(model_.training, match.output).value_form;
    return ending && !is_overruled ? *ending : match.route.source_form.value_or(labels.form);
  }

  // A comparison of the target that treats a yes and a no alike.
  std::optional<LabelFormula> find_mask(const Labels& labels) const {
    const double no = labels.range == LabelRange::kSign ? -1 : 0;
    for (const Operation& operation : program_.operations) {
      if (!is_among(operation, {"eq", "ne", "lt", "le", "gt", "ge"}) || operation.results.empty()) continue;
      const std::optional<LabelRoute> route = tracer_.route_from(target_, operation.results[0]);
      if (route && route->formula(no) == route->formula(1)) return route->formula;
    }
    return std::nullopt;
  }

  static bool is_mean_likelihood(const LossCall& call) {
    return call.known->kind == LabelKind::kClass && call.known->name != "multi_margin_loss" &&
           argument<int64_t>(*call.operation, 3, "reduction").value_or(kMean) == kMean;
  }

  // A language model predicts the next token, or chooses among the tokens that it reads; a classifier of
  // texts does neither. The vocabularies may differ by a few special tokens.
  bool predicts_tokens(const Labels& labels) const {
    if (is_floating(target_.spec.dtype)) return false;
    if (labels.alignment.skipped_labels > labels.alignment.skipped_outputs) return true;
    const std::vector<int64_t> vocabularies = vocabularies_of(model_.training);
    const bool has_scores = labels.output < outputs_.size() && outputs_[labels.output].shape.size() > 1;
    if (!has_scores) return !vocabularies.empty() && target_shape_.size() > 1;
    const Shape& shape = outputs_[labels.output].shape;
    const int64_t classes = labels.kind == LabelKind::kClass ? shape[labels.axis] : shape.back();
    return classes > 2 && std::ranges::any_of(vocabularies, [&](int64_t size) {
             return std::abs(size - classes) <= classes / 10;
           });
  }

  const Model& model_;
  const Program& program_;
  Tracer tracer_;
  const ProgramInput& target_;
  Shape target_shape_;
  std::vector<Output> outputs_;
};

// `program` holds the loss: it is a loss program of the model, or its training program.
Labels read_loss(const Model& model, const Program& program, size_t target) {
  const std::vector<const ProgramInput*> targets = inputs_of(program, InputRole::kTarget);
  if (target < targets.size()) return LossReader(model, program, *targets[target]).read();
  const std::vector<const ProgramInput*> inputs = inputs_of(program, InputRole::kData);
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (is_floating(inputs[i]->spec.dtype)) continue;
    Labels labels = LossReader(model, program, *inputs[i]).read();
    labels.input = i;
    if (labels.are_tokens) return labels;
  }
  return {};
}

Labels labels_by_class_names(const Model& model) {
  const int64_t named = std::ssize(model.data.classes);
  const std::vector<const ProgramOutput*> outputs = outputs_of(model.training, OutputRole::kOutput);
  for (size_t i = 0; named > 1 && i < outputs.size(); ++i) {
    const Shape shape = example_shape(model.training, outputs[i]->spec);
    if (!is_floating(outputs[i]->spec.dtype) || shape.empty()) continue;
    Labels labels{.kind = LabelKind::kClass, .output = i, .form = form_by_last_operation(model, i)};
    for (labels.axis = shape.size() - 1; labels.axis > 0; --labels.axis) {
      if (shape[labels.axis] == named) return labels;
    }
    labels.kind = LabelKind::kYesOrNo;
    if (named == 2 && element_count(shape) == shape[0]) return labels;
  }
  return {};
}

}  // namespace
}  // namespace loss_trace

Labels labels_of(const Model& model, const DataLayout& fitted, size_t target) {
  if (!has_loss(model)) return loss_trace::labels_by_class_names(model);
  if (model.other_losses.empty() || fitted.columns.empty())
    return loss_trace::read_loss(model, model.loss ? *model.loss : model.training, target);
  const std::vector<Shape> shapes = batch_shapes(fitted, 1);
  std::vector<TensorView> targets;
  for (size_t i = fitted.data_count; i < shapes.size(); ++i)
    targets.push_back({fitted.columns[i].dtype, shapes[i]});
  return loss_trace::read_loss(model, *loss_for(model, targets), target);
}

}  // namespace redpoll
