// From a model's output to its answers. Scores and predictions both use these, so they cannot disagree.
#pragma once

#include <cstdint>
#include <optional>

#include "device/data/labels/labels.h"

namespace redpoll {

/// The scores of one answer's classes, in a float32 tensor of [outer, classes, inner].
class ClassScores {
 public:
  ClassScores(TensorView scores, size_t axis)
      : classes_(scores.shape[axis]),
        inner_(element_count(scores.shape.subspan(axis + 1))),
        all_(scores.as<float>().data()),
        first_(all_) {}

  /// Answers are numbered in the order of the tensor's other axes.
  void move_to(int64_t answer) { first_ = all_ + answer / inner_ * classes_ * inner_ + answer % inner_; }

  int64_t size() const { return classes_; }
  float operator[](int64_t choice) const { return first_[choice * inner_]; }

  /// Ties go to the lower class.
  int64_t best() const {
    int64_t choice = 0;
    for (int64_t other = 1; other < classes_; ++other) {
      if ((*this)[other] > (*this)[choice]) choice = other;
    }
    return choice;
  }

 private:
  int64_t classes_;
  int64_t inner_;
  const float* all_;
  const float* first_;
};

/// Whether one score of `LabelKind::kYesOrNo` answers yes.
inline bool says_yes(const Labels& labels, float score) {
  return score > (labels.form == OutputForm::kProbabilities ? 0.5F : 0);
}

/// What one value of a regression's output predicts, in the units that the loss has its targets in.
double number_of(const Labels& labels, float value);

/// A classifier's answers. Under a loss that shifts its labels, each position answers with the next token.
struct Choices {
  /// int64, in the output's shape without its axis of classes; 0 or 1 for each yes or no. `Labels::label_of`
  /// gives the label that a class has in the data.
  Tensor classes;
  /// float32, in that shape with the classes as a last axis; for each yes or no, only that of yes. Absent if
  /// the model gives only the class that it chose.
  std::optional<Tensor> probabilities;
};

/// From the output that `labels.output` names. Empty if the model is no classifier.
std::optional<Choices> choices_of(const Labels& labels, const Tensor& output);

}  // namespace redpoll
