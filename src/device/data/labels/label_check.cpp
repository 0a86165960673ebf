#include "device/data/labels/label_check.h"

#include <cmath>
#include <numeric>
#include <set>

#include "device/data/labels/answers.h"

namespace redpoll {
namespace {

// The column's different values, if each example has one label, and all are whole and there are few enough.
std::vector<int64_t> distinct_labels(const LabelRows& given, int64_t max) {
  if (given.values.size() != std::ssize(given.rows)) return {};
  const Result<Tensor> column = read_column(given.dataset, given.column, DType::kFloat64);
  std::set<int64_t> found;
  for (const double label : column.ok() ? column->as<double>() : std::span<const double>()) {
    if (label != std::floor(label) || std::fabs(label) > kMaxElements) return {};
    found.insert(static_cast<int64_t>(label));
    if (std::ssize(found) > max) return {};
  }
  return {found.begin(), found.end()};
}

// One device's data may lack some classes, so labels that fit a usual numbering get all of that.
std::string mapping_advice(const Labels& labels, const LabelRows& given, int64_t classes) {
  constexpr size_t kMaxListed = 200;
  std::vector<int64_t> values = distinct_labels(given, classes);
  if (values.empty() || !labels.formula.is_identity()) return "";
  const bool is_from_one = values.front() >= 1 && values.back() <= classes;
  if (classes == 2 && values == std::vector<int64_t>{-1}) values.push_back(1);
  if (is_from_one) {
    values.resize(static_cast<size_t>(classes));
    std::iota(values.begin(), values.end(), 1);
  }
  if (values.size() < 2) return "";
  const std::string list = values.size() <= kMaxListed
                               ? text(values)
                               : text("[", values[0], ", ", values[1], ", ..., ", values.back(), "]");
  return text(is_from_one ? ". The labels seem to count from 1" : "",
              ". Number them from 0, or for a file set data.classes = ", list, ", which maps them to 0 ",
              classes == 2 ? "and 1, as two names of classes are mapped" : text("to ", values.size() - 1));
}

std::string range_needed(const Labels& labels, const LabelRows& given) {
  if (labels.range == LabelRange::kNotNegative) return "a Poisson loss needs counts of 0 or more";
  if (labels.range == LabelRange::kSign) {
    return "a margin loss needs -1 or 1. For labels 0 and 1, or two names of classes, give it "
           "2 * target - 1";
  }
  if (labels.kind == LabelKind::kProbabilities) return "the loss needs probabilities, from 0 to 1";
  return text("binary cross-entropy needs labels from 0 to 1", mapping_advice(labels, given, 2));
}

Error out_of_range(const Labels& labels, const LabelRows& given, int64_t index, double label,
                   std::string_view need) {
  const int64_t row = given.rows[static_cast<size_t>(index / (given.values.size() / std::ssize(given.rows)))];
  const std::string seen =
      labels.formula.is_identity()
          ? ""
          : text(", which the loss turns into ", std::round(labels.formula(label) * 1e6) / 1e6, ",");
  // A float32's 1.2 would read 1.2000000476837158.
  const double shown = label == std::floor(label) ? label : std::round(label * 1e6) / 1e6;
  return invalid("label ", shown, seen, " is out of range: ", need)
      .within(given.dataset.locate(given.column, row));
}

// The usual case, in a loop that the compiler vectorises.
bool is_plainly_in_range(const Labels& labels, TensorView values) {
  if (values.dtype != DType::kFloat32 || !labels.formula.is_identity() || labels.range == LabelRange::kSign)
    return false;
  const float max = labels.range == LabelRange::kZeroToOne ? 1 : INFINITY;
  int outside = 0;
  for (const float label : values.as<float>()) outside |= (label >= 0 ? 0 : 1) | (label <= max ? 0 : 1);
  return outside == 0;
}

double label_at(TensorView values, int64_t index) {
  double label = 0;
  const size_t offset = static_cast<size_t>(index) * size_of(values.dtype);
  convert_elements(static_cast<const std::byte*>(values.data) + offset, values.dtype,
                   reinterpret_cast<std::byte*>(&label), DType::kFloat64, 1);
  return label;
}

Status check_sums(const Labels& labels, const LabelRows& given) {
  constexpr double kTolerance = 0.05;  // for probabilities that were written with two digits
  const int64_t answers = given.values.size() / given.values.shape[labels.axis];
  const int64_t each = answers / std::ssize(given.rows);
  ClassScores shares(given.values, labels.axis);
  for (int64_t i = 0; i < answers; ++i) {
    shares.move_to(i);
    double sum = 0;
    for (int64_t choice = 0; choice < shares.size(); ++choice) sum += labels.formula(shares[choice]);
    // Zeros pad a sequence, or mark a pixel without a label.
    if (std::fabs(sum - 1) <= kTolerance || (sum == 0 && each > 1)) continue;
    return invalid("the labels sum to ", std::round(sum * 1000) / 1000,
                   ", but the loss needs probabilities that sum to 1. Divide them by their sum; or, if an "
                   "example may have any number of classes, use binary cross-entropy")
        .within(given.dataset.locate(given.column, given.rows[static_cast<size_t>(i / each)]));
  }
  return {};
}

}  // namespace

Status check_label_range(const Labels& labels, const LabelRows& given) {
  if (labels.range == LabelRange::kAny || given.rows.empty()) return {};
  const int64_t unchecked = is_plainly_in_range(labels, given.values) ? 0 : given.values.size();
  for (int64_t i = 0; i < unchecked; ++i) {
    const double label = label_at(given.values, i);
    if (labels.is_in_range(label) || (labels.mask && (*labels.mask)(label) != (*labels.mask)(1))) continue;
    return out_of_range(labels, given, i, label, range_needed(labels, given));
  }
  return labels.sum_to_one && given.values.dtype == DType::kFloat32 ? check_sums(labels, given) : Status();
}

Status check_label_classes(const Labels& labels, const LabelRows& given) {
  const int64_t count = labels.classes ? given.values.size() : 0;
  const int64_t each = element_count(given.values.shape.subspan(1));
  for (int64_t i = 0; i < count; ++i) {
    if (i % each < labels.alignment.skipped_labels) continue;
    const double label = label_at(given.values, i);
    const double seen = labels.formula(label);
    if ((seen >= 0 && seen < static_cast<double>(*labels.classes)) ||
        seen == static_cast<double>(labels.ignored))
      continue;
    return out_of_range(labels, given, i, label,
                        text("the model has ", *labels.classes, " classes, 0 to ", *labels.classes - 1,
                             mapping_advice(labels, given, *labels.classes)));
  }
  return {};
}

}  // namespace redpoll
