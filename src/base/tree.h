// Nested settings, messages and results, as TOML, JSON and a Python dict hold them. The libraries that read
// and write those formats are slow to compile, and stay behind this type.
#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "base/result.h"

namespace redpoll {

struct Tree {
  using List = std::vector<Tree>;
  using Entry = std::pair<std::string, Tree>;
  using Table = std::vector<Entry>;  // in the order of writing

  Tree() = default;
  template <std::integral T>
  Tree(T number) : value(static_cast<std::conditional_t<std::same_as<T, bool>, bool, int64_t>>(number)) {}
  Tree(double number) : value(number) {}
  Tree(std::string content) : value(std::move(content)) {}
  Tree(std::string_view content) : value(std::string(content)) {}
  Tree(const char* content) : value(std::string(content)) {}
  Tree(List items) : value(std::move(items)) {}
  Tree(Table entries) : value(std::move(entries)) {}
  template <class T>
  Tree(const std::vector<T>& items) : value(List(items.begin(), items.end())) {}
  /// With libc++ its items are proxies, which would pass for numbers.
  Tree(const std::vector<bool>& flags);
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
  /// The same as `find`, and null too if the value is JSON's null.
  const Tree* find_non_null(std::string_view key) const;
  /// Empty unless the key has a string.
  std::string_view optional_string(std::string_view key) const;
  /// The value of an integer or a float.
  std::optional<double> number() const;

  /// For changing a value. A missing key is added as null, and a tree that is no table becomes one.
  Tree& operator[](std::string_view key);

  // Checked reading of stored JSON: a value that is missing, null or of another type is an error that calls
  // the data damaged. Each reads the value of `key` or, without one, this tree itself.
  Result<const Tree*> member(std::string_view key) const;
  Result<bool> flag(std::string_view key = {}) const;
  Result<int64_t> integer(std::string_view key = {}) const;
  /// Also from an integer, or the strings "Infinity", "-Infinity" and "NaN".
  Result<double> real(std::string_view key = {}) const;
  Result<std::string_view> string(std::string_view key = {}) const;
  Result<std::span<const Tree>> list(std::string_view key = {}) const;
  Result<std::span<const Entry>> table(std::string_view key = {}) const;
  /// The one entry of a table that stands for a tagged union.
  Result<const Entry*> choice(std::string_view key = {}) const;

  std::variant<std::monostate, bool, int64_t, double, std::string, List, Table> value;
  int64_t line = 0;  // in the text that it was read from; 0 if unknown
};

/// A table with one entry.
Tree table_of(std::string_view key, Tree content);

constexpr size_t kMaxTreeText = 1 << 16;
constexpr int kMaxTreeDepth = 16;

/// Refuses a text of more than `limit` bytes. A repeated key keeps its first position, and takes its last
/// value.
Result<Tree> parse_json(std::string_view source, size_t limit = kMaxTreeText);

/// One line, unless `indented`. A number that is not finite becomes null, and bad UTF-8 is replaced.
std::string to_json(const Tree& tree, bool indented = false);

}  // namespace redpoll
