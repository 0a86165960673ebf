// Weighted sums of updates in 64-bit fixed point. Integer addition does not care about order, so the same
// updates give the same bits however they are spread over threads or machines.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/tensor.h"
#include "update/update.h"

namespace redpoll {

/// Numbers below `limit` in size, as multiples of `unit`.
struct FixedPoint {
  double unit;
  float limit;
};

// The 63 bits of a sum: 33 for a number, 14 for its weight and 16 for the count of updates.
constexpr FixedPoint kDifferenceGrid{0x1p-26, 0x1p7F};
constexpr FixedPoint kValueGrid{0x1p-16, 0x1p17F};
constexpr int64_t kMaxWeight = int64_t{1} << 14;
constexpr int64_t kMaxUpdates = int64_t{1} << 16;

enum class FaultKind : uint8_t { kMisshapen, kNotFinite, kOutOfRange, kOutlier };

struct UpdateFault {
  FaultKind kind;
  std::string detail;
};

/// Why this update cannot be summed, if it cannot.
std::optional<UpdateFault> find_fault(const Update& update, const UpdateLayout& layout);

/// The weight of an update that deserves this share, from 0 to 1, of the largest weight. At least 1.
int64_t integer_weight(double share);

/// Plain data, so that a store can keep it.
struct UpdateSum {
  std::vector<int64_t> differences;
  std::vector<int64_t> values;
  std::vector<int64_t> counters;  // maxima
  int64_t weight = 0;
  int64_t updates = 0;

  bool operator==(const UpdateSum&) const = default;
};

UpdateSum empty_sum(const UpdateLayout& layout);
/// Makes it empty again, in the same memory.
void clear(UpdateSum& sum);

/// Adds each number, rounded to the grid, times the weight.
void add_scaled(std::span<int64_t> sums, std::span<const float> numbers, FixedPoint grid, int64_t weight);

/// A ring is added to the differences as it is, and wraps around. The update must have no fault, and the sum
/// fewer than `kMaxUpdates`.
void accumulate(UpdateSum& sum, const Update& update, int64_t weight);
/// Adds a partial sum, as if its updates had been added one by one.
void merge(UpdateSum& sum, const UpdateSum& part);

/// The weights after a round: parameters move by `rate` times the mean difference, float buffers become their
/// mean, and counters their maximum. The sum must not be empty.
NamedTensors apply_sum(NamedTensors weights, const UpdateSum& sum, const UpdateLayout& layout, double rate);

}  // namespace redpoll
