// The parts of `redpoll inspect` for data, and for the methods in a .pte, .bpte, .exir or .pt2 file as they
// are stored.
#pragma once

#include <string>

#include "base/result.h"
#include "base/tree.h"
#include "cli/arguments.h"
#include "host/readers/request.h"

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

Result<Report> describe_data(const LoadedData& data);

}  // namespace redpoll
