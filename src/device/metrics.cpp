#include "device/metrics.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

// Each label's logit is kept until the end, which would not do for the pixels of a mask.
constexpr int64_t kMostRankedInExample = 1000;

// The scores of one label's classes, in an output of [outer, classes, inner].
class ClassScores {
 public:
  ClassScores(const Tensor& output, size_t axis, int64_t label)
      : classes_(output.shape()[axis]),
        inner_(element_count(ShapeView(output.shape()).subspan(axis + 1))),
        first_(output.as<float>().data() + label / inner_ * classes_ * inner_ + label % inner_) {}

  float operator[](int64_t choice) const { return first_[choice * inner_]; }

  int64_t best() const {
    int64_t choice = 0;
    for (int64_t other = 1; other < classes_; ++other) {
      if ((*this)[other] > (*this)[choice]) choice = other;
    }
    return choice;
  }

  // How many classes come before this one. Ties go to the lower class, as in `best`.
  int64_t rank_of(int64_t choice) const {
    const float own = (*this)[choice];
    if (std::isnan(own)) return classes_;
    int64_t before = 0;
    for (int64_t other = 0; other < classes_; ++other)
      before += (*this)[other] > own || ((*this)[other] == own && other < choice) ? 1 : 0;
    return before;
  }

 private:
  int64_t classes_;
  int64_t inner_;
  const float* first_;
};

void keep_logit(float logit, bool is_positive, Score& score) {
  (is_positive ? score.positives : score.negatives).push_back(std::isnan(logit) ? 0 : logit);
}

void compare_classes(const Labels& labels, const Tensor& output, TensorView target, int64_t rows,
                     int64_t top_k, Score& score) {
  if (labels.axis >= output.shape().size()) return;
  const bool is_soft = labels.kind == LabelKind::kProbabilities;
  const int64_t classes = output.shape()[labels.axis];
  if (target.size() != (is_soft ? output.size() : output.size() / classes)) return;
  const Tensor right(target, is_soft ? DType::kFloat32 : DType::kInt64);
  const int64_t each = output.size() / classes / target.shape[0];
  for (int64_t i = 0; i < each * rows; ++i) {
    const int64_t truth =
        is_soft ? ClassScores(right, labels.axis, i).best() : right.as<int64_t>()[static_cast<size_t>(i)];
    if (truth == labels.ignored || truth < 0) continue;
    const ClassScores scores(output, labels.axis, i);
    ++score.labels;
    score.correct += scores.best() == truth ? 1 : 0;
    if (classes == 2 && each <= kMostRankedInExample) keep_logit(scores[1] - scores[0], truth == 1, score);
    if (classes <= top_k) continue;
    ++score.top_k_labels;
    score.top_k_correct += truth < classes && scores.rank_of(truth) < top_k ? 1 : 0;
  }
}

void compare_elements(const Labels& labels, const Tensor& output, TensorView target, int64_t rows,
                      Score& score) {
  const bool is_regression = labels.kind == LabelKind::kUnknown;
  if (output.size() != target.size() || (is_regression && !is_floating(target.dtype))) return;
  const Tensor right(target, DType::kFloat32);
  const int64_t each = target.size() / target.shape[0];
  const std::span<const float> answers = output.as<float>();
  const std::span<const float> truths = right.as<float>();
  for (size_t i = 0; i < static_cast<size_t>(each * rows); ++i) {
    if (is_regression) {
      ++score.values;
      score.absolute_error_sum += std::fabs(static_cast<double>(answers[i]) - truths[i]);
    } else if (labels.kind == LabelKind::kYesOrNo) {
      const bool is_positive = truths[i] > 0.5F;
      ++score.labels;
      score.correct += (answers[i] > 0) == is_positive ? 1 : 0;
      if (each <= kMostRankedInExample) keep_logit(answers[i], is_positive, score);
    } else if (truths[i] >= 0 && truths[i] != static_cast<float>(labels.ignored)) {
      ++score.labels;
      score.correct += answers[i] == truths[i] ? 1 : 0;
    }
  }
}

}  // namespace

void compare_answers(const Labels& labels, const Evaluation& evaluation, const BatchView& batch, int64_t rows,
                     int64_t top_k, Score& score) {
  if (batch.targets.empty() || labels.output >= evaluation.outputs.size()) return;
  const Tensor& given = evaluation.outputs[labels.output];
  const bool is_float32 = given.dtype() == DType::kFloat32;
  const Tensor converted = is_float32 ? Tensor() : Tensor(given.view(), DType::kFloat32);
  const Tensor& output = is_float32 ? given : converted;
  if (output.size() == 0) return;
  if (labels.kind == LabelKind::kClass || labels.kind == LabelKind::kProbabilities) {
    compare_classes(labels, output, batch.targets[0], rows, top_k, score);
  } else {
    compare_elements(labels, output, batch.targets[0], rows, score);
  }
}

int64_t most_logits_kept(const Labels& labels, const DataLayout& fitted) {
  const bool is_soft = labels.kind == LabelKind::kProbabilities;
  const bool may_have_two = (is_soft || labels.kind == LabelKind::kClass) && labels.classes.value_or(2) == 2;
  if (fitted.target_count() == 0 || (!may_have_two && labels.kind != LabelKind::kYesOrNo)) return 0;
  const int64_t each = element_count(fitted.columns[fitted.data_count].shape) / (is_soft ? 2 : 1);
  return each <= kMostRankedInExample ? each : 0;
}

bool predicts_tokens(const Labels& labels, const BatchView& batch) {
  if (is_floating(batch.data[0].dtype) || batch.targets.empty() || is_floating(batch.targets[0].dtype))
    return false;
  // A causal model's own loss shifts its labels, which then have the shape of its tokens.
  return labels.averaged || (labels.kind == LabelKind::kUnknown && batch.targets[0].shape.size() > 1);
}

}  // namespace redpoll
