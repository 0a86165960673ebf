// The list of `pack_further_digits`, a run at a time, for a store that cannot afford a copy of it.
#pragma once

#include <array>

#include "device/update/accumulator.h"

namespace redpoll {

/// Stores keep this form. What goes before each tensor's or row's sums at one position: its `DigitsKey`, and
/// their count.
using DigitsHead = std::array<int64_t, 3>;

template <class Visit>
void for_each_packed_run(const UpdateSum& sum, const Visit& visit) {
  for (const auto* home : {&sum.further_digits, &sum.row_digits}) {
    for (const auto& [key, digits] : *home) {
      const DigitsHead head = {key.first, key.second, std::ssize(digits)};
      visit(std::span<const int64_t>(head));
      visit(std::span<const int64_t>(digits));
    }
  }
}

/// The sums to which the numbers after this head are to be added. Nothing if it does not fit the sum.
std::optional<std::span<int64_t>> digits_after(const DigitsHead& head, UpdateSum& sum);

}  // namespace redpoll
