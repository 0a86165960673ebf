// What a model's targets and outputs mean, as far as its loss shows.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "device/data/dataset.h"
#include "engine/model/model.h"

namespace redpoll {

/// The label that PyTorch's losses skip unless they are told another.
constexpr int64_t kIgnoredLabel = -100;

enum class LabelKind : uint8_t {
  kUnknown,        // they cannot be compared with any output
  kNumber,         // the targets of a regression
  kClass,          // against a score for each class
  kSameAsOutput,   // a class, against the one that the model chose
  kProbabilities,  // of each class, against its score
  kYesOrNo,        // each against one score
};

/// What an output's values are. Log-probabilities are logits too. In a regression, `kLogits` stands for the
/// numbers themselves.
enum class OutputForm : uint8_t { kLogits, kProbabilities, kLogarithms };

/// The values that a loss can mean, classes aside.
enum class LabelRange : uint8_t { kAny, kZeroToOne, kSign, kNotNegative };

/// Which positions of a sequence a loss compares. A causal language model's loss skips the first label, so
/// that each output is judged by the next token.
struct Alignment {
  int64_t skipped_outputs = 0;  // these two at the start
  int64_t skipped_labels = 0;
  int64_t dropped_labels = 0;  // at the end

  bool operator==(const Alignment&) const = default;
};

/// The arithmetic that a loss does on each label before it uses it, such as `0.9 * label + 0.05`: a short
/// straight-line program. An empty one is the identity.
class LabelFormula {
 public:
  using Function = double (*)(double, double, double);
  /// Names the label itself, or the result of a step.
  using Term = uint8_t;
  static constexpr Term kLabel = 0;

  /// Each appends a step, unless the formula is full.
  std::optional<Term> constant(double value) { return append({.constant = value}); }
  std::optional<Term> call(Function function, std::array<Term, 3> operands) {
    return append({function, operands});
  }

  Term result() const { return static_cast<Term>(steps_.size()); }
  bool is_identity() const { return steps_.empty(); }

  double operator()(double label) const {
    if (steps_.empty()) return label;
    std::array<double, kMaxSteps + 1> terms{label};
    for (size_t i = 1; const auto& [function, of, constant] : steps_)
      terms[i++] = function != nullptr ? function(terms[of[0]], terms[of[1]], terms[of[2]]) : constant;
    return terms[result()];
  }

  static constexpr size_t kMaxSteps = 31;

 private:
  struct Step {
    Function function = nullptr;
    std::array<Term, 3> operands{};
    double constant = 0;
  };

  std::optional<Term> append(const Step& step) {
    if (steps_.size() == kMaxSteps) return std::nullopt;
    steps_.push_back(step);
    return result();
  }

  std::vector<Step> steps_;
};

/// The meaning of one target, which checks of the data, metrics and predictions all follow.
struct Labels {
  LabelKind kind = LabelKind::kUnknown;
  size_t output = 0;  // the index of the output that they are compared with
  size_t axis = 0;    // that output's axis of classes
  OutputForm form = OutputForm::kLogits;
  /// Known only if the loss refuses every class but these, from 0, and the ignored one.
  std::optional<int64_t> classes;
  int64_t ignored = kIgnoredLabel;
  bool averaged = false;  // the loss is a mean over the labels that are not ignored
  /// From a label to what the loss makes of it. `classes`, `ignored` and `range` are about its result.
  LabelFormula formula;
  LabelRange range = LabelRange::kAny;
  bool sum_to_one = false;  // along `axis`
  /// A comparison by which the loss tells missing labels from real ones, such as `label != -1`.
  std::optional<LabelFormula> mask;
  Alignment alignment;
  /// The model's input that is its own label, if it takes no target and predicts that input's next token.
  std::optional<size_t> input;
  bool are_tokens = false;  // the loss is a language model's, so that its exponential is a perplexity

  bool is_classifier() const { return kind != LabelKind::kUnknown && kind != LabelKind::kNumber; }
  /// Whether the first target could be scaled and still mean the same to the loss.
  bool may_be_scaled() const { return !is_classifier() && range == LabelRange::kAny; }

  bool is_in_range(double label) const;
  /// The class that a label stands for, 0 or 1 for a yes or a no. Negative if it counts for nothing.
  int64_t class_of(double label) const;
  /// The label that stands for a class: itself, unless the loss renumbers the labels or takes -1 and 1.
  int64_t label_of(int64_t choice) const;
};

/// Reads what one target means, from the form of the loss that takes examples in this layout, which
/// `fit_layout` gave. Without a layout it is the first form. A model without a loss is a classifier if it
/// names as many classes as an output has scores.
Labels labels_of(const Model& model, const DataLayout& fitted = {}, size_t target = 0);

/// How many of the first `rows` rows' labels the loss averages over; `rows` if it averages over examples.
int64_t loss_weight(const Labels& labels, std::span<const TensorView> targets, int64_t rows);

/// Of scores that are compared with integer labels of this shape, the axis that runs over the classes.
std::optional<size_t> class_axis(ShapeView scores, ShapeView labels);

}  // namespace redpoll
