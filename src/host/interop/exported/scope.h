// The named values of one graph, and the JSON arguments that refer to them.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "base/tree.h"
#include "engine/model/program.h"

namespace redpoll::exported {

/// One of the values that a graph's input or a node's output declares.
struct Declared {
  std::string_view name;  // empty for None, or a number that was known at export
  bool is_tensor = false;
};

/// A list of tensors declares each of its items.
Result<std::vector<Declared>> declared_by(std::span<const Tree> arguments);

/// Refers to the JSON that the names are in.
class Scope {
 public:
  /// As a value, or as a number that a subgraph was called with.
  Status define(std::string_view name, const Argument& argument);
  Result<Argument> named(std::string_view name) const;
  Result<Argument> read(const Tree& argument) const;

 private:
  Result<Argument> read_as(std::string_view kind, const Tree& content) const;

  std::map<std::string_view, Argument> values_;
};

}  // namespace redpoll::exported
