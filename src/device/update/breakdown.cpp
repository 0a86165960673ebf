#include "device/update/breakdown.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace redpoll {
namespace {

class Mean {
 public:
  void add(double value) {
    sum_ += value;
    ++count_;
  }
  /// A share of nothing counts as 0.
  void add_share(int64_t part, int64_t whole) {
    add(whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole));
  }
  bool empty() const { return count_ == 0; }
  double value() const { return empty() ? 0 : sum_ / count_; }

 private:
  double sum_ = 0;
  double count_ = 0;
};

void average_classes(const Breakdown& breakdown, Averages& averages) {
  const int64_t class_count = std::max(breakdown.class_count, breakdown.classes.rbegin()->first + 1);
  const bool has_positives = breakdown.is_multi_label || class_count <= 2;
  // The classes that compete: a yes and a no of each label, or else all.
  std::map<int64_t, std::vector<std::pair<int64_t, ClassCounts>>> groups;
  for (const auto& entry : breakdown.classes) groups[has_positives ? entry.first / 2 : 0].emplace_back(entry);
  Mean precision;
  Mean recall;
  Mean f1;
  Mean balanced_accuracy;
  const auto add = [&](const ClassCounts& counts) {
    precision.add_share(counts.correct, counts.predicted);
    recall.add_share(counts.correct, counts.actual);
    f1.add_share(2 * counts.correct, counts.actual + counts.predicted);
  };
  for (const auto& [label, group] : groups) {
    Mean recalls;
    for (const auto& [index, counts] : group) {
      if (counts.actual > 0) recalls.add_share(counts.correct, counts.actual);
      if (!has_positives) add(counts);
    }
    if (has_positives) add(group.back().first % 2 == 1 ? group.back().second : ClassCounts());
    if (!recalls.empty()) balanced_accuracy.add(recalls.value());
  }
  averages.precision = precision.value();
  averages.recall = recall.value();
  averages.f1 = f1.value();
  averages.balanced_accuracy = balanced_accuracy.value();
}

// A constant target is explained wholly or not at all, and a single value has no R².
double r2_of(const TargetSums& sums) {
  if (sums.count < 2 || std::isnan(sums.squared_error)) return NAN;
  if (sums.variation == 0) return sums.squared_error == 0 ? 1 : 0;
  return 1 - sums.squared_error / sums.variation;
}

void average_targets(const std::vector<TargetSums>& targets, Averages& averages) {
  Mean r2;
  Mean error;
  for (const TargetSums& sums : targets) {
    r2.add(r2_of(sums));
    error.add(std::sqrt(sums.squared_error / static_cast<double>(sums.count)));
  }
  averages.r2 = r2.value();
  averages.root_mean_square_error = error.value();
}

// A list of rows of four numbers, of which the first `counts` must be counts. JSON writes NaN as null.
Result<std::vector<std::array<double, 4>>> rows_at(const Tree& tree, std::string_view key, size_t counts) {
  constexpr int64_t kLargestCount = int64_t{1} << 53;
  std::vector<std::array<double, 4>> rows;
  const Tree* given = tree.find(key);
  if (given == nullptr) return rows;
  Error wrong = invalid(quote(key), " should be a list of rows of four numbers, with counts of 0 or more");
  if (given->as<Tree::List>() == nullptr) return wrong;
  for (const Tree& item : *given->as<Tree::List>()) {
    const auto* cells = item.as<Tree::List>();
    if (cells == nullptr || cells->size() != 4) return wrong;
    std::array<double, 4>& row = rows.emplace_back();
    for (size_t i = 0; i < row.size(); ++i) {
      const auto* whole = (*cells)[i].as<int64_t>();
      if (i < counts && (whole == nullptr || *whole < 0 || *whole > kLargestCount)) return wrong;
      row[i] = (*cells)[i].number().value_or(NAN);
    }
  }
  return rows;
}

}  // namespace

ClassCounts& ClassCounts::operator+=(const ClassCounts& other) {
  actual += other.actual;
  predicted += other.predicted;
  correct += other.correct;
  return *this;
}

// Chan's formula, which keeps the digits of a small spread about a large mean.
TargetSums& TargetSums::operator+=(const TargetSums& other) {
  if (other.count == 0) return *this;
  const double step = other.mean - mean;
  const double share = static_cast<double>(other.count) / static_cast<double>(count + other.count);
  variation += other.variation + step * step * share * static_cast<double>(count);
  mean += step * share;
  count += other.count;
  squared_error += other.squared_error;
  return *this;
}

bool Breakdown::may_be_reported() const {
  return class_count <= kMaxReportedClasses && std::ssize(targets) <= kMaxReportedTargets &&
         (classes.empty() || classes.rbegin()->first < kMaxReportedClasses);
}

Status Breakdown::check(int64_t labels, int64_t values) const {
  if (!may_be_reported() || class_count < 0) return invalid("it has too many classes or targets");
  ClassCounts all;
  for (const auto& [index, counts] : classes) {
    if (class_count > 0 && index >= class_count) return invalid("it has class ", index, " of ", class_count);
    if (counts.correct > std::min(counts.actual, counts.predicted))
      return invalid("class ", index, " has more correct answers than labels or answers");
    all += counts;
  }
  if (all.actual != all.predicted || all.actual > labels)
    return invalid("its classes do not add up to its labels");
  const auto is_sum = [](double sum) { return sum >= 0 && sum <= 1e100; };
  for (const TargetSums& sums : targets) {
    if (sums.count <= 0 || sums.count * std::ssize(targets) != values)
      return invalid("its targets do not add up to its values");
    if (!is_sum(std::fabs(sums.mean)) || !is_sum(sums.variation) || !is_sum(sums.squared_error))
      return invalid("a target's sums are out of range");
  }
  return {};
}

Averages Breakdown::averages() const {
  Averages averages;
  if (!classes.empty()) average_classes(*this, averages);
  if (!targets.empty()) average_targets(targets, averages);
  return averages;
}

Breakdown& Breakdown::operator+=(const Breakdown& other) {
  class_count = std::max(class_count, other.class_count);
  is_multi_label = is_multi_label || other.is_multi_label;
  for (const auto& [index, counts] : other.classes) classes[index] += counts;
  targets.resize(std::max(targets.size(), other.targets.size()));
  for (size_t i = 0; i < other.targets.size(); ++i) targets[i] += other.targets[i];
  return *this;
}

Tree tree_of(const Breakdown& breakdown) {
  Tree::List rows;
  for (const TargetSums& sums : breakdown.targets)
    rows.emplace_back(Tree::List{sums.count, sums.mean, sums.variation, sums.squared_error});
  if (!rows.empty()) return Tree::Table{{"targets", std::move(rows)}};
  for (const auto& [index, counts] : breakdown.classes)
    rows.emplace_back(Tree::List{index, counts.actual, counts.predicted, counts.correct});
  return Tree::Table{{"class_count", breakdown.class_count},
                     {"multi_label", breakdown.is_multi_label},
                     {"classes", std::move(rows)}};
}

Result<Breakdown> breakdown_in(const Tree& tree) {
  const auto whole = [](double count) { return static_cast<int64_t>(count); };
  Breakdown breakdown;
  if (const auto* count = tree.find_as<int64_t>("class_count")) breakdown.class_count = *count;
  if (const auto* flag = tree.find_as<bool>("multi_label")) breakdown.is_multi_label = *flag;
  for (const auto& [index, actual, predicted, correct] : RP_TRY(rows_at(tree, "classes", 4)))
    breakdown.classes[whole(index)] = {whole(actual), whole(predicted), whole(correct)};
  for (const auto& [count, mean, variation, squared_error] : RP_TRY(rows_at(tree, "targets", 1)))
    breakdown.targets.push_back({whole(count), mean, variation, squared_error});
  if (breakdown.classes.empty() || breakdown.targets.empty()) return breakdown;
  return invalid("it has both classes and targets");
}

}  // namespace redpoll
