#include "device/data/labels/labels.h"

#include <cmath>

namespace redpoll {

bool Labels::is_in_range(double label) const {
  constexpr double kRounding = 1e-6;  // of smoothing, and of a softmax in float32
  const double value = formula(label);
  switch (range) {
    case LabelRange::kZeroToOne: return value >= -kRounding && value <= 1 + kRounding;
    case LabelRange::kSign: return std::fabs(value) == 1;
    case LabelRange::kNotNegative: return value >= 0;
    case LabelRange::kAny: break;
  }
  return true;
}

int64_t Labels::class_of(double label) const {
  constexpr double kLargest = 0x1p62;
  const double value = formula(label);
  if (kind == LabelKind::kYesOrNo) return !is_in_range(label) ? -1 : value > 0.5 ? 1 : 0;
  const bool counts = value >= 0 && value < kLargest && value != static_cast<double>(ignored);
  return counts ? static_cast<int64_t>(value) : -1;
}

int64_t Labels::label_of(int64_t choice) const {
  for (const int64_t label : {choice, choice + 1, choice - 1}) {
    // Under `(label + 1) / 2`, the label 0 is neither a yes nor a no.
    const bool is_undecided = formula(static_cast<double>(label)) == 0.5;
    if (class_of(static_cast<double>(label)) == choice && !is_undecided) return label;
  }
  return choice;
}

int64_t loss_weight(const Labels& labels, std::span<const TensorView> targets, int64_t rows) {
  if (!labels.averaged || targets[0].dtype != DType::kInt64) return rows;
  const int64_t each = element_count(targets[0].shape.subspan(1));
  const int64_t* values = targets[0].as<int64_t>().data();
  int64_t weight = 0;
  for (int64_t row = 0; row < rows; ++row, values += each) {
    for (int64_t i = labels.alignment.skipped_labels; i < each - labels.alignment.dropped_labels; ++i)
      weight += labels.formula(static_cast<double>(values[i])) != static_cast<double>(labels.ignored) ? 1 : 0;
  }
  return weight;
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
