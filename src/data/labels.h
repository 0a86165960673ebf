// What a model's first target means, as far as its loss shows.
#pragma once

#include <cstdint>
#include <optional>

#include "data/dataset.h"
#include "program/model.h"

namespace redpoll {

/// The label that PyTorch's losses skip unless they are told another.
constexpr int64_t kIgnoredLabel = -100;

enum class LabelKind : uint8_t {
  kUnknown,        // such as the targets of a regression
  kClass,          // against a score for each class
  kSameAsOutput,   // a class, against the one that the model chose
  kProbabilities,  // of each class, against its score
  kYesOrNo,        // each against a logit
};

struct Labels {
  LabelKind kind = LabelKind::kUnknown;
  size_t output = 0;  // that they are compared with
  size_t axis = 0;    // of that output, which runs over the classes
  /// Known only if the loss refuses every label but these, from 0, and the ignored one.
  std::optional<int64_t> classes;
  int64_t ignored = kIgnoredLabel;
  bool averaged = false;  // the loss is a mean over the labels that are not ignored
};

/// For the form of the loss that takes examples in this layout, which `fit_layout` gave.
Labels labels_of(const Model& model, const DataLayout& fitted);
/// For the first form.
Labels labels_of(const Model& model);

/// How many of the first `rows` rows' labels the loss averages over; `rows` if it averages over examples.
int64_t loss_weight(const Labels& labels, std::span<const TensorView> targets, int64_t rows);

/// Of scores that are compared with integer labels of this shape, the axis that runs over the classes.
std::optional<size_t> class_axis(ShapeView scores, ShapeView labels);

}  // namespace redpoll
