// Sharing one data set out among simulated devices.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/random.h"
#include "base/result.h"
#include "device/data/dataset.h"

namespace redpoll {

enum class Skew : uint8_t { kClasses, kSizes };

/// Without `alpha` or `labels_per_device`, the split is IID.
struct SplitOptions {
  int64_t devices = 1;
  /// The concentration of a Dirichlet split: the smaller, the more the devices differ.
  std::optional<double> alpha;
  /// Each device draws this many examples by itself, so devices may share them and cost no memory. Absent:
  /// every example goes to exactly one device.
  std::optional<int64_t> examples_per_device;
  std::optional<int64_t> labels_per_device;
  Skew skew = Skew::kClasses;  // what `alpha` makes uneven
};

/// The rows that a device holds. The same on every call, and any threads may call at once.
using Split = std::function<std::vector<int64_t>(int64_t device)>;

Result<Split> split_dataset(const Dataset& dataset, const SplitOptions& options, RandomKey key);

}  // namespace redpoll
