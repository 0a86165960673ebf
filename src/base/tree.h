// Nested settings, messages and results, as TOML, JSON and a Python dict hold them. The libraries that read
// and write those formats are slow to compile, and stay behind this type.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/result.h"

namespace redpoll {

struct Tree {
  using List = std::vector<Tree>;
  using Table = std::vector<std::pair<std::string, Tree>>;  // in the order of writing

  Tree() = default;
  template <std::integral T>
  Tree(T number) : value(static_cast<std::conditional_t<std::same_as<T, bool>, bool, int64_t>>(number)) {}
  Tree(double number) : value(number) {}
  Tree(std::string words) : value(std::move(words)) {}
  Tree(const char* words) : value(std::string(words)) {}
  Tree(List items) : value(std::move(items)) {}
  Tree(Table entries) : value(std::move(entries)) {}
  template <class T>
  Tree(const std::vector<T>& items) : value(List(items.begin(), items.end())) {}
  template <class T>
  Tree(const std::optional<T>& maybe) : Tree(maybe ? Tree(*maybe) : Tree()) {}

  /// Null if it holds something else.
  template <class T>
  const T* as() const {
    return std::get_if<T>(&value);
  }

  /// Null unless this is a table with that key.
  const Tree* find(std::string_view key) const;
  /// The same, and null too if the value is of another type.
  template <class T>
  const T* find_as(std::string_view key) const {
    const Tree* found = find(key);
    return found == nullptr ? nullptr : found->as<T>();
  }
  /// An integer's or a float's.
  std::optional<double> number() const;

  std::variant<std::monostate, bool, int64_t, double, std::string, List, Table> value;
  int64_t line = 0;  // in the text that it was read from; 0 if unknown
};

constexpr size_t kMaxTreeText = 1 << 16;
constexpr int kMaxTreeDepth = 16;

/// Refuses a text of more than `limit` bytes.
Result<Tree> parse_json(std::string_view source, size_t limit = kMaxTreeText);

/// One line, unless `indented`. A number that is not finite becomes null, and bad UTF-8 is replaced.
std::string to_json(const Tree& tree, bool indented = false);

}  // namespace redpoll
