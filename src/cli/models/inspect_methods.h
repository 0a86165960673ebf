// What `redpoll inspect` says of the methods in a .pte, .bpte, .exir or .pt2 file, as they are stored.
#pragma once

#include <string>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

/// To be added to the report of the model that is read from the file.
struct MethodsReport {
  Tree::Table json;
  std::string text;
};

/// Of a .pte or .bpte file.
Result<MethodsReport> describe_methods(const std::string& file);

/// The graph of a program that cannot be read as a model.
Result<std::string> stored_instructions(const std::string& file);

struct ArchiveReport {
  std::string format;  // "exir" or "pt2", by the content
  MethodsReport methods;
};

/// With `graph`, each graph as it is stored.
Result<ArchiveReport> describe_archive(const std::string& file, bool graph);

}  // namespace redpoll
