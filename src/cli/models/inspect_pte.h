// What `redpoll inspect` says of an ExecuTorch file, beside the model that is read from it.
#pragma once

#include <string>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

template <class Map>
Tree table_of(const Map& entries) {
  return Tree::Table(entries.begin(), entries.end());
}

struct MethodsReport {
  Tree::Table json;
  std::string text;
};

Result<MethodsReport> describe_methods(const std::string& file);

/// The graph of a program that cannot be read as a model.
Result<std::string> stored_instructions(const std::string& file);

}  // namespace redpoll
