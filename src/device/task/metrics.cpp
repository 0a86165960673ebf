#include "device/task/metrics.h"

#include <algorithm>
#include <cmath>

#include "device/data/labels/answers.h"
#include "device/data/scaling.h"

namespace redpoll {
namespace {

// The AUC keeps each label's logit, and each column has sums of its own. That is done only for up to this
// many labels in an example, and so not for each pixel of an image.
constexpr int64_t kMaxSeparateLabels = 1000;

// Counts the first classes in an array, which is quicker than the score's map. `finish` adds them to that.
class ClassTally {
 public:
  explicit ClassTally(Breakdown& breakdown) : breakdown_(breakdown) {}

  void count(int64_t truth, int64_t answer) {
    ++of(truth).actual;
    ++of(answer).predicted;
    of(truth).correct += truth == answer ? 1 : 0;
  }

  void finish() {
    for (int64_t index = 0; const ClassCounts& counts : first_) {
      if (counts.actual + counts.predicted > 0) breakdown_.classes[index] += counts;
      ++index;
    }
  }

 private:
  ClassCounts& of(int64_t index) {
    if (index >= 2 * kMaxSeparateLabels) return breakdown_.classes[index];
    if (index >= std::ssize(first_)) first_.resize(static_cast<size_t>(index) + 1);
    return first_[static_cast<size_t>(index)];
  }

  Breakdown& breakdown_;
  std::vector<ClassCounts> first_;
};

// How many classes come before this one. Ties go to the lower class, as in `ClassScores::best`.
int64_t rank_of(const ClassScores& scores, int64_t choice) {
  const float own = scores[choice];
  if (std::isnan(own)) return scores.size();
  int64_t before = 0;
  for (int64_t other = 0; other < scores.size(); ++other)
    before += scores[other] > own || (scores[other] == own && other < choice) ? 1 : 0;
  return before;
}

void keep_logit(float logit, bool is_positive, Score& score) {
  (is_positive ? score.positives : score.negatives).push_back(std::isnan(logit) ? 0 : logit);
}

// One batch's output and the labels that it is compared with.
class Comparison {
 public:
  Comparison(const Labels& labels, const Tensor& output, TensorView target, int64_t rows, Score& score)
      : labels_(labels),
        output_(output),
        target_(target),
        rows_(rows),
        score_(score),
        tally_(score.breakdown) {}

  void compare_classes(int64_t top_k) {
    if (labels_.axis >= output_.shape().size()) return;
    const bool is_soft = labels_.kind == LabelKind::kProbabilities;
    ClassScores scores(output_.view(), labels_.axis);
    const int64_t answers = output_.size() / scores.size() / target_.shape[0];
    const int64_t each = target_.size() / (is_soft ? scores.size() : 1) / target_.shape[0];
    const auto [skipped_outputs, skipped_labels, dropped_labels] = labels_.alignment;
    if (labels_.alignment == Alignment() && answers != each) return;
    const int64_t compared = std::min(answers - skipped_outputs, each - skipped_labels - dropped_labels);
    const Tensor truths = is_soft ? likeliest_classes() : numbered_classes();
    score_.breakdown.class_count = scores.size();
    for (int64_t row = 0; row < rows_; ++row) {
      const int64_t* truth = truths.as<int64_t>().data() + row * each;
      for (int64_t i = 0; i < compared; ++i) {
        if (truth[skipped_labels + i] < 0) continue;
        scores.move_to(row * answers + skipped_outputs + i);
        judge(scores, truth[skipped_labels + i], top_k);
        if (scores.size() != 2 || each > kMaxSeparateLabels) continue;
        const float logit = labels_.form == OutputForm::kProbabilities ? scores[1] : scores[1] - scores[0];
        keep_logit(logit, truth[skipped_labels + i] == 1, score_);
      }
    }
    tally_.finish();
  }

  // The model gives the class that it chose, or a score for each yes or no.
  void compare_elements() {
    if (output_.size() != target_.size()) return;
    const bool has_scores = labels_.kind == LabelKind::kYesOrNo;
    const Shape& shape = output_.shape();
    // The labels of a table are its columns, and those of a picture its channels. Three axes may be either.
    const bool has_several =
        has_scores && shape.size() > 1 && shape.size() != 3 && shape[1] > 1 && shape[1] <= kMaxSeparateLabels;
    const int64_t columns = has_several ? shape[1] : 1;
    const int64_t each = target_.size() / target_.shape[0];
    score_.breakdown.is_multi_label = has_several;
    score_.breakdown.class_count = has_scores ? 2 * columns : 0;
    const Tensor truths = numbered_classes();
    const int64_t* truth = truths.as<int64_t>().data();
    const float* output = output_.as<float>().data();
    for (int64_t run = 0; run < rows_ * columns; ++run) {
      const int64_t first_class = 2 * (run % columns);
      for (const int64_t* end = truth + each / columns; truth < end; ++truth, ++output) {
        if (*truth < 0) continue;
        const int64_t answer = has_scores ? (says_yes(labels_, *output) ? 1 : 0) : chosen_class(*output);
        count(first_class + *truth, first_class + answer);
        if (has_scores && each <= kMaxSeparateLabels) keep_logit(*output, *truth == 1, score_);
      }
    }
    tally_.finish();
  }

  // In the target's own units.
  void compare_numbers(const Scale& scale) {
    if (output_.size() != target_.size()) return;
    const int64_t each = target_.size() / target_.shape[0];
    const ShapeView example = target_.shape.subspan(1);
    const int64_t columns = std::ranges::count(example, each) > 0 && each <= kMaxSeparateLabels ? each : 1;
    const int64_t run = normalisation_run(example, std::ssize(scale.mean));
    const Tensor truths(target_, DType::kFloat64);
    const double* truth = truths.as<double>().data();
    const float* output = output_.as<float>().data();
    std::vector<ColumnSums> sums(static_cast<size_t>(columns));
    for (int64_t row = 0; row < rows_; ++row) {
      for (int64_t i = 0; i < each; ++i, ++truth, ++output) {
        double value = *truth;
        double error = number_of(labels_, *output) - value;
        if (run > 0) {
          const size_t group = static_cast<size_t>(i / run) % scale.mean.size();
          value = value * scale.deviation[group] + scale.mean[group];
          error *= scale.deviation[group];
        }
        score_.absolute_error_sum += std::fabs(error);
        sums[columns > 1 ? static_cast<size_t>(i) : 0].add(value, error);
      }
    }
    score_.values += rows_ * each;
    score_.breakdown.targets.resize(sums.size());
    for (size_t i = 0; i < sums.size(); ++i) score_.breakdown.targets[i] += sums[i].total();
  }

 private:
  // Sums about the column's first value, so that a large mean costs no digits.
  struct ColumnSums {
    int64_t count = 0;
    double origin = 0;
    double steps = 0;
    double squared_steps = 0;
    double squared_error = 0;

    void add(double value, double error) {
      if (count++ == 0) origin = value;
      steps += value - origin;
      squared_steps += (value - origin) * (value - origin);
      squared_error += error * error;
    }

    TargetSums total() const {
      const double step = steps / static_cast<double>(count);
      return {count, origin + step, std::max(0.0, squared_steps - step * steps), squared_error};
    }
  };

  // An output that is no class at all counts as one that no label has.
  static int64_t chosen_class(float output) {
    return output >= 0 && output < static_cast<float>(kMaxElements) ? static_cast<int64_t>(output)
                                                                    : kMaxElements;
  }

  // These two give each label's class, or a negative number for one that does not count.
  Tensor numbered_classes() const {
    const Tensor values(target_, DType::kFloat64);
    Tensor classes(DType::kInt64, {target_.size()});
    std::ranges::transform(values.as<double>(), classes.as<int64_t>().begin(),
                           [&](double label) { return labels_.class_of(label); });
    return classes;
  }

  Tensor likeliest_classes() const {
    const Tensor values(target_, DType::kFloat32);
    ClassScores shares(values.view(), labels_.axis);
    Tensor classes(DType::kInt64, {target_.size() / shares.size()});
    for (int64_t i = 0; int64_t & truth : classes.as<int64_t>()) {
      shares.move_to(i++);
      truth = shares.best();
      if (labels_.formula(shares[truth]) == 0) truth = -1;
    }
    return classes;
  }

  void judge(const ClassScores& scores, int64_t truth, int64_t top_k) {
    count(truth, scores.best());
    if (scores.size() <= top_k) return;
    ++score_.top_k_labels;
    score_.top_k_correct += truth < scores.size() && rank_of(scores, truth) < top_k ? 1 : 0;
  }

  void count(int64_t truth, int64_t answer) {
    ++score_.labels;
    score_.correct += truth == answer ? 1 : 0;
    if (!labels_.are_tokens) tally_.count(truth, answer);
  }

  const Labels& labels_;
  const Tensor& output_;
  TensorView target_;
  int64_t rows_;
  Score& score_;
  ClassTally tally_;
};

}  // namespace

void compare_answers(const Labels& labels, const Scale& target_scale, const Evaluation& evaluation,
                     const BatchView& batch, int64_t rows, int64_t top_k, Score& score) {
  if (labels.kind == LabelKind::kUnknown || labels.output >= evaluation.outputs.size()) return;
  const Tensor& given = evaluation.outputs[labels.output];
  const bool is_float32 = given.dtype() == DType::kFloat32;
  const Tensor converted = is_float32 ? Tensor() : Tensor(given.view(), DType::kFloat32);
  const Tensor& output = is_float32 ? given : converted;
  if (output.size() == 0 || (!labels.input && batch.targets.empty())) return;
  Comparison comparison(labels, output, labels.input ? batch.data[*labels.input] : batch.targets[0], rows,
                        score);
  if (labels.kind == LabelKind::kNumber) {
    comparison.compare_numbers(target_scale);
  } else if (labels.kind == LabelKind::kClass || labels.kind == LabelKind::kProbabilities) {
    comparison.compare_classes(top_k);
  } else {
    comparison.compare_elements();
  }
}

int64_t max_logits_kept(const Labels& labels, const DataLayout& fitted) {
  const bool is_soft = labels.kind == LabelKind::kProbabilities;
  const bool may_have_two = (is_soft || labels.kind == LabelKind::kClass) && labels.classes.value_or(2) == 2;
  if (fitted.target_count() == 0 || (!may_have_two && labels.kind != LabelKind::kYesOrNo)) return 0;
  const int64_t each = element_count(fitted.columns[fitted.data_count].shape) / (is_soft ? 2 : 1);
  return each <= kMaxSeparateLabels ? each : 0;
}

}  // namespace redpoll
