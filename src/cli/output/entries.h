// Entries of a server's reply or a run's summary, which count as empty or 0 if they are missing or of another
// type.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/tree.h"

namespace redpoll {

inline const Tree& tree_at(const Tree& table, std::string_view key) {
  static const Tree kNothing;
  const Tree* found = table.find(key);
  return found == nullptr ? kNothing : *found;
}

inline std::string text_at(const Tree& table, std::string_view key) {
  return std::string(table.optional_string(key));
}

inline int64_t count_at(const Tree& table, std::string_view key) {
  const auto* count = table.find_as<int64_t>(key);
  return count == nullptr ? 0 : *count;
}

inline std::span<const Tree> list_at(const Tree& table, std::string_view key) {
  const auto* list = table.find_as<Tree::List>(key);
  return list == nullptr ? std::span<const Tree>() : std::span(*list);
}

}  // namespace redpoll
