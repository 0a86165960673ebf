#include "update/accumulator.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <span>

namespace redpoll {
namespace {

// Adding this to a double below 2^51 rounds it to an integer, ties to even, and leaves that integer in the
// low bits. Baseline x86-64 has no vector instruction that rounds, converts or multiplies 64-bit integers.
constexpr double kRounder = 0x1.8p52;

// Without its sign, a float's bits order as its size does, with infinity and NaN on top. So the differences
// have a sign bit among them only if a number is too large, and the loop is three vector operations.
bool all_below(std::span<const float> numbers, float limit) {
  const int32_t largest = std::bit_cast<int32_t>(limit) - 1;
  int32_t signs = 0;
  for (const float number : numbers) signs |= largest - (std::bit_cast<int32_t>(number) & 0x7FFFFFFF);
  return signs >= 0;
}

std::optional<UpdateFault> range_fault(const UpdatePart& part, std::span<const float> all, FixedPoint grid) {
  const std::span<const float> numbers = all.subspan(part.offset, part.size);
  if (all_below(numbers, grid.limit)) return std::nullopt;
  float largest = 0;
  for (const float number : numbers) {
    if (!std::isfinite(number)) return {{FaultKind::kNotFinite, text(quote(part.name), " is not finite")}};
    largest = std::max(largest, std::fabs(number));
  }
  const char* verb = part.kind == PartKind::kDifference ? " changed by " : " reached ";
  return {{FaultKind::kOutOfRange, text(quote(part.name), verb, largest, "; the limit is ", grid.limit)}};
}

// A maximum never comes down again, so it must leave the devices room to count on.
std::optional<UpdateFault> counter_fault(const UpdatePart& part, std::span<const int64_t> all) {
  constexpr int64_t kLimit = int64_t{1} << 53;
  for (const int64_t counter : all.subspan(part.offset, part.size)) {
    if (counter >= kLimit || counter <= -kLimit)
      return {
          {FaultKind::kOutOfRange, text(quote(part.name), " reached ", counter, "; the limit is ", kLimit)}};
  }
  return std::nullopt;
}

bool is_variance(const UpdatePart& part) { return part.name.ends_with("running_var"); }

// A negative variance would make every prediction NaN.
std::optional<UpdateFault> value_fault(const UpdatePart& part, std::span<const float> all) {
  if (std::optional<UpdateFault> fault = range_fault(part, all, kValueGrid)) return fault;
  const auto is_negative = [](float number) { return number < -kValueGrid.unit / 2; };
  if (!is_variance(part) || std::ranges::none_of(all.subspan(part.offset, part.size), is_negative))
    return std::nullopt;
  return {{FaultKind::kOutOfRange, text(quote(part.name), " is negative")}};
}

void keep_maxima(std::vector<int64_t>& maxima, const std::vector<int64_t>& counters) {
  RP_CHECK(maxima.size() == counters.size());
  for (size_t i = 0; i < maxima.size(); ++i) maxima[i] = std::max(maxima[i], counters[i]);
}

void add_all(std::vector<int64_t>& sums, const std::vector<int64_t>& part) {
  RP_CHECK(sums.size() == part.size());
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = static_cast<int64_t>(static_cast<uint64_t>(sums[i]) + static_cast<uint64_t>(part[i]));
}

void apply_part(const UpdatePart& part, const UpdateSum& sum, double rate, Tensor& tensor) {
  if (part.kind == PartKind::kCounter) {
    convert_elements(sum.counters.data() + part.offset, DType::kInt64, tensor.bytes().data(), tensor.dtype(),
                     part.size);
    return;
  }
  const DType dtype = tensor.dtype();
  if (dtype != DType::kFloat32) tensor = Tensor(tensor.view(), DType::kFloat32);
  const std::span<float> numbers = tensor.as<float>();
  const auto weight = static_cast<double>(sum.weight);
  if (part.kind == PartKind::kDifference) {
    const double scale = rate * kDifferenceGrid.unit / weight;
    for (size_t i = 0; i < part.size; ++i) {
      numbers[i] =
          static_cast<float>(numbers[i] + static_cast<double>(sum.differences[part.offset + i]) * scale);
    }
  } else {
    for (size_t i = 0; i < part.size; ++i) {
      numbers[i] =
          static_cast<float>(static_cast<double>(sum.values[part.offset + i]) * kValueGrid.unit / weight);
    }
    // A variance below half a unit has rounded to 0, which it never is.
    if (is_variance(part)) std::ranges::replace(numbers, 0.0F, static_cast<float>(kValueGrid.unit / 4));
  }
  if (dtype != DType::kFloat32) tensor = Tensor(tensor.view(), dtype);
}

}  // namespace

void add_scaled(std::span<int64_t> sums, std::span<const float> numbers, FixedPoint grid, int64_t weight) {
  RP_CHECK(sums.size() == numbers.size());
  const double scale = 1 / grid.unit;
  const auto factor = static_cast<double>(weight);
  for (size_t i = 0; i < sums.size(); ++i) {
    const double units = (static_cast<double>(numbers[i]) * scale + kRounder) - kRounder;
    // The product is below 2^47, so it is exact.
    sums[i] += std::bit_cast<int64_t>(units * factor + kRounder) - std::bit_cast<int64_t>(kRounder);
  }
}

std::optional<UpdateFault> find_fault(const Update& update, const UpdateLayout& layout) {
  if (update.differences.size() != layout.differences || update.values.size() != layout.values ||
      update.counters.size() != layout.counters) {
    return {{FaultKind::kMisshapen, "the update does not have the sizes of the model's tensors"}};
  }
  if (update.examples < 1)
    return {{FaultKind::kOutOfRange, text("it claims ", update.examples, " examples")}};
  if (!std::isfinite(update.loss)) return {{FaultKind::kNotFinite, "the training loss is not finite"}};
  for (const UpdatePart& part : layout.parts) {
    std::optional<UpdateFault> fault;
    if (part.kind == PartKind::kDifference) fault = range_fault(part, update.differences, kDifferenceGrid);
    if (part.kind == PartKind::kValue) fault = value_fault(part, update.values);
    if (part.kind == PartKind::kCounter) fault = counter_fault(part, update.counters);
    if (fault) return fault;
  }
  return std::nullopt;
}

int64_t integer_weight(double share) {
  return std::max<int64_t>(1, std::llround(std::clamp(share, 0.0, 1.0) * kMaxWeight));
}

UpdateSum empty_sum(const UpdateLayout& layout) {
  return {.differences = std::vector<int64_t>(layout.differences),
          .values = std::vector<int64_t>(layout.values),
          .counters = std::vector<int64_t>(layout.counters, std::numeric_limits<int64_t>::min())};
}

void clear(UpdateSum& sum) {
  std::ranges::fill(sum.differences, 0);
  std::ranges::fill(sum.values, 0);
  std::ranges::fill(sum.counters, std::numeric_limits<int64_t>::min());
  sum.weight = sum.updates = 0;
}

void accumulate(UpdateSum& sum, const Update& update, int64_t weight) {
  RP_CHECK(weight >= 1 && weight <= kMaxWeight && sum.updates < kMaxUpdates);
  if (update.ring.empty()) {
    add_scaled(sum.differences, update.differences, kDifferenceGrid, weight);
    add_scaled(sum.values, update.values, kValueGrid, weight);
  } else {
    add_all(sum.differences, update.ring);
  }
  keep_maxima(sum.counters, update.counters);
  sum.weight += weight;
  ++sum.updates;
}

void merge(UpdateSum& sum, const UpdateSum& part) {
  RP_CHECK(sum.updates + part.updates <= kMaxUpdates);
  add_all(sum.differences, part.differences);
  add_all(sum.values, part.values);
  keep_maxima(sum.counters, part.counters);
  sum.weight += part.weight;
  sum.updates += part.updates;
}

NamedTensors apply_sum(NamedTensors weights, const UpdateSum& sum, const UpdateLayout& layout, double rate) {
  RP_CHECK(sum.weight > 0);
  for (size_t i = 0; i < layout.parts.size(); ++i) apply_part(layout.parts[i], sum, rate, weights[i].tensor);
  return weights;
}

}  // namespace redpoll
