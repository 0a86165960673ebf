// Floats of any size as sums of integers. A number is written in base 2^47, with digits of either sign, and
// each place has a 64-bit sum of its own. That leaves room for the digits of 2^16 numbers, so nothing
// carries.
#pragma once

#include <cstdint>
#include <functional>
#include <span>

namespace redpoll {

constexpr int kDigitBits = 47;
/// Above the places of any weighted float. Its digit is 1 for infinity, and -1 for minus infinity.
constexpr int kInfinitePlace = 4;

/// Adds each number times the weight, without rounding to any unit. A digit at place 0 counts `unit`s, which
/// is a power of two from 2^-26 to 2^-16. `sums_at` gives a sum for each number at a place, and is asked only
/// for places that are needed. No number may be NaN, and the weight is at most 2^30.
void add_digits(std::span<const float> numbers, double weight, double unit,
                const std::function<std::span<int64_t>(int place)>& sums_at);

/// Adds to each total what its sum of digits at this place stands for.
void add_place(std::span<double> totals, std::span<const int64_t> sums, double unit, int place);

/// Adding this to a double below 2^51 rounds it to an integer, ties to even, and leaves that integer in the
/// low bits. Baseline x86-64 has no vector instruction that rounds, converts or multiplies 64-bit integers.
constexpr double kRounder = 0x1.8p52;

}  // namespace redpoll
