#include "device/update/digits.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>
#include <vector>

#include "base/result.h"

namespace redpoll {
namespace {

double largest_of(std::span<const double> numbers) {
  double largest = 0;
  for (const double number : numbers) largest = std::max(largest, std::fabs(number));
  return largest;
}

// The lowest position at which the number's digit is at most half the base in size.
int leading_position(double number, double unit) {
  int position = kInfinitePosition - 1;
  while (number <= std::ldexp(unit, position * kDigitBits - 1)) --position;
  return position;
}

// Moves the numbers into the sums, from their highest digit down, until only zeros are left.
template <class SumsAt>
void take_digits(std::span<double> rests, double unit, const SumsAt& sums_at) {
  for (double largest = largest_of(rests); largest > 0; largest = largest_of(rests)) {
    const int position = std::isinf(largest) ? kInfinitePosition : leading_position(largest, unit);
    const std::span<int64_t> sums = sums_at(position);
    if (position == kInfinitePosition) {
      for (size_t i = 0; i < rests.size(); ++i) {
        if (std::isinf(rests[i])) sums[i] += std::exchange(rests[i], 0) > 0 ? 1 : -1;
      }
      continue;
    }
    const double rounder = kRounder * std::ldexp(unit, position * kDigitBits);
    for (size_t i = 0; i < rests.size(); ++i) {
      const double shifted = rests[i] + rounder;
      sums[i] += std::bit_cast<int64_t>(shifted) - std::bit_cast<int64_t>(rounder);
      rests[i] -= shifted - rounder;
    }
  }
}

}  // namespace

void add_digits(std::span<const float> numbers, double weight, double unit,
                const std::function<std::span<int64_t>(int position)>& sums_at) {
  // A number's digits do not depend on the others', so a block at a time will do, which stays in cache.
  constexpr size_t kBlock = 4096;
  std::vector<double> rests;
  for (size_t first = 0; first < numbers.size(); first += kBlock) {
    rests.resize(std::min(kBlock, numbers.size() - first));
    for (size_t i = 0; i < rests.size(); ++i) rests[i] = numbers[first + i] * weight;
    take_digits(rests, unit, [&](int position) {
      const std::span<int64_t> sums = sums_at(position);
      RP_CHECK(sums.size() == numbers.size());
      return sums.subspan(first);
    });
  }
}

void add_all(std::span<int64_t> sums, std::span<const int64_t> part) {
  RP_CHECK(sums.size() == part.size());
  for (size_t i = 0; i < sums.size(); ++i)
    sums[i] = static_cast<int64_t>(static_cast<uint64_t>(sums[i]) + static_cast<uint64_t>(part[i]));
}

void add_digit_sums(std::span<double> totals, std::span<const int64_t> sums, double unit, int position) {
  RP_CHECK(totals.size() == sums.size());
  const double worth = position == kInfinitePosition ? INFINITY : std::ldexp(unit, position * kDigitBits);
  for (size_t i = 0; i < totals.size(); ++i) {
    if (sums[i] != 0) totals[i] += static_cast<double>(sums[i]) * worth;
  }
}

}  // namespace redpoll
