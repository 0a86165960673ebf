// Makes a vector out of another range, item by item.
#pragma once

#include <functional>
#include <iterator>
#include <vector>

namespace redpoll {

/// `function(item)` for each item, called in order. `function` may also be a pointer to a member.
template <class Range, class Function>
auto map_each(const Range& items, const Function& function) {
  std::vector<std::decay_t<decltype(std::invoke(function, *std::begin(items)))>> results;
  results.reserve(std::size(items));
  for (const auto& item : items) results.push_back(std::invoke(function, item));
  return results;
}

}  // namespace redpoll
