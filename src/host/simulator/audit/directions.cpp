#include "host/simulator/audit/directions.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

constexpr size_t kMaxWidth = size_t{1} << 15U;

std::vector<float> random_signs(size_t count, RandomKey key) {
  std::vector<float> signs(count);
  for (size_t start = 0; start < count; start += 64) {
    uint64_t bits = key.at(start / 64);
    for (size_t i = start; i < std::min(count, start + 64); ++i, bits >>= 1U)
      signs[i] = static_cast<float>(2 * static_cast<int>(bits & 1U) - 1);
  }
  return signs;
}

// The places all get about as many numbers.
size_t folded_width(size_t numbers) {
  const size_t folds = (numbers + kMaxWidth - 1) / kMaxWidth;
  return (numbers + folds - 1) / folds;
}

}  // namespace

CanaryDirections::CanaryDirections(size_t numbers, RandomKey key)
    : width_(folded_width(numbers)), key_(key), folding_signs_(random_signs(numbers, key.with("folding"))) {}

std::vector<float> CanaryDirections::signs_of(int64_t canary) const {
  return random_signs(width_, key_.with(static_cast<uint64_t>(canary)));
}

std::vector<float> CanaryDirections::unfolded(int64_t canary, double norm) const {
  const std::vector<float> signs = signs_of(canary);
  std::vector<float> numbers = folding_signs_;
  const auto size = static_cast<float>(norm / std::sqrt(static_cast<double>(numbers.size())));
  for (size_t start = 0; start < numbers.size(); start += width_) {
    const size_t count = std::min(width_, numbers.size() - start);
    for (size_t i = 0; i < count; ++i) numbers[start + i] *= size * signs[i];
  }
  return numbers;
}

std::vector<float> CanaryDirections::folded(std::span<const double> numbers) const {
  std::vector<float> places(width_);
  for (size_t i = 0; i < folding_signs_.size(); ++i)
    places[i % width_] += folding_signs_[i] * static_cast<float>(numbers[i]);
  return places;
}

}  // namespace redpoll
