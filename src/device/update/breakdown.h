// A score's sums for each class, or for each of a regression's targets, and the metrics that average them.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <vector>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

/// Limits on the breakdown that a device sends, so that it fits in a message and is cheap to add up.
constexpr int64_t kMaxReportedClasses = 200;
constexpr int64_t kMaxReportedTargets = 64;

struct ClassCounts {
  int64_t actual = 0;     // labels of this class
  int64_t predicted = 0;  // answers of this class
  int64_t correct = 0;    // both

  ClassCounts& operator+=(const ClassCounts& other);
};

struct TargetSums {
  int64_t count = 0;
  double mean = 0;
  double variation = 0;  // the sum of squares about that mean
  double squared_error = 0;

  TargetSums& operator+=(const TargetSums& other);
};

/// As scikit-learn computes them: of class 1 among two, and else the mean over classes, labels or targets.
struct Averages {
  std::optional<double> precision;
  std::optional<double> recall;
  std::optional<double> f1;
  std::optional<double> balanced_accuracy;
  std::optional<double> r2;
  std::optional<double> root_mean_square_error;
};

constexpr std::pair<const char*, std::optional<double> Averages::*> kAverages[] = {
    {"precision", &Averages::precision},
    {"recall", &Averages::recall},
    {"f1", &Averages::f1},
    {"balanced_accuracy", &Averages::balanced_accuracy},
    {"r2", &Averages::r2},
    {"root_mean_square_error", &Averages::root_mean_square_error}};

struct Breakdown {
  int64_t class_count = 0;  // of the model; 0 if its output does not show it
  /// Each label is a yes or a no: class `2 * label + 1` or `2 * label`.
  bool is_multi_label = false;
  std::map<int64_t, ClassCounts> classes;  // only those that occur
  std::vector<TargetSums> targets;

  bool empty() const { return classes.empty() && targets.empty(); }
  /// Whether it keeps to the limits above.
  bool may_be_reported() const;
  /// Fails unless real examples with so many labels, or so many values of a regression, could have these
  /// sums.
  Status check(int64_t labels, int64_t values) const;
  Averages averages() const;
  Breakdown& operator+=(const Breakdown& other);
};

/// As it is sent and stored; see docs/openapi.yaml.
Tree tree_of(const Breakdown& breakdown);
Result<Breakdown> breakdown_in(const Tree& tree);

}  // namespace redpoll
