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

// The lowest place at which the number's digit is at most half the base in size.
int leading_place(double number, double unit) {
  int place = kInfinitePlace - 1;
  while (number <= std::ldexp(unit, place * kDigitBits - 1)) --place;
  return place;
}

}  // namespace

void add_digits(std::span<const float> numbers, double weight, double unit,
                const std::function<std::span<int64_t>(int place)>& sums_at) {
  std::vector<double> rests(numbers.size());
  for (size_t i = 0; i < rests.size(); ++i) rests[i] = numbers[i] * weight;
  for (double largest = largest_of(rests); largest > 0; largest = largest_of(rests)) {
    const int place = std::isinf(largest) ? kInfinitePlace : leading_place(largest, unit);
    const std::span<int64_t> sums = sums_at(place);
    RP_CHECK(sums.size() == rests.size());
    if (place == kInfinitePlace) {
      for (size_t i = 0; i < rests.size(); ++i) {
        if (std::isinf(rests[i])) sums[i] += std::exchange(rests[i], 0) > 0 ? 1 : -1;
      }
      continue;
    }
    const double rounder = kRounder * std::ldexp(unit, place * kDigitBits);
    for (size_t i = 0; i < rests.size(); ++i) {
      const double shifted = rests[i] + rounder;
      sums[i] += std::bit_cast<int64_t>(shifted) - std::bit_cast<int64_t>(rounder);
      rests[i] -= shifted - rounder;
    }
  }
}

void add_place(std::span<double> totals, std::span<const int64_t> sums, double unit, int place) {
  RP_CHECK(totals.size() == sums.size());
  const double worth = place == kInfinitePlace ? INFINITY : std::ldexp(unit, place * kDigitBits);
  for (size_t i = 0; i < totals.size(); ++i) {
    if (sums[i] != 0) totals[i] += static_cast<double>(sums[i]) * worth;
  }
}

}  // namespace redpoll
