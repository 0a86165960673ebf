#include "device/data/labels/answers.h"

#include <cmath>

namespace redpoll {
namespace {

Choices yes_or_no(const Labels& labels, Tensor scores) {
  Tensor classes(DType::kInt64, scores.shape());
  int64_t* answer = classes.as<int64_t>().data();
  for (float& score : scores.as<float>()) {
    *answer++ = says_yes(labels, score) ? 1 : 0;
    if (labels.form != OutputForm::kProbabilities) score = 1 / (1 + std::exp(-score));
  }
  return {std::move(classes), std::move(scores)};
}

void write_probabilities(const Labels& labels, const ClassScores& scores, float highest, float* out) {
  const bool has_logits = labels.form != OutputForm::kProbabilities;
  double sum = 0;
  for (int64_t i = 0; i < scores.size(); ++i) {
    out[i] = has_logits ? std::exp(scores[i] - highest) : scores[i];
    sum += out[i];
  }
  for (int64_t i = 0; has_logits && i < scores.size(); ++i) out[i] = static_cast<float>(out[i] / sum);
}

Choices best_classes(const Labels& labels, const Tensor& output) {
  ClassScores scores(output.view(), labels.axis);
  Shape shape = output.shape();
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(labels.axis));
  Tensor classes(DType::kInt64, shape);
  shape.push_back(scores.size());
  Tensor probabilities(DType::kFloat32, shape);
  for (int64_t i = 0; int64_t & choice : classes.as<int64_t>()) {
    scores.move_to(i);
    choice = scores.best();
    write_probabilities(labels, scores, scores[choice],
                        probabilities.as<float>().data() + i++ * scores.size());
  }
  return {std::move(classes), std::move(probabilities)};
}

}  // namespace

double number_of(const Labels& labels, float value) {
  return labels.form == OutputForm::kLogarithms ? std::exp(double{value}) : value;
}

std::optional<Choices> choices_of(const Labels& labels, const Tensor& output) {
  if (!labels.is_classifier()) return std::nullopt;
  if (labels.kind == LabelKind::kSameAsOutput) return Choices{Tensor(output.view(), DType::kInt64)};
  Tensor scores(output.view(), DType::kFloat32);
  if (labels.kind == LabelKind::kYesOrNo) return yes_or_no(labels, std::move(scores));
  if (labels.axis >= scores.shape().size() || scores.shape()[labels.axis] == 0) return std::nullopt;
  return best_classes(labels, scores);
}

}  // namespace redpoll
