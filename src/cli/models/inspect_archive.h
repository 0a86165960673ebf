// What `redpoll inspect` says of an EXIR archive or a .pt2 file, beside the model that is read from it.
#pragma once

#include <string>

#include "cli/models/inspect_pte.h"

namespace redpoll {

struct ArchiveReport {
  std::string format;  // "exir" or "pt2", by the content
  MethodsReport methods;
};

/// With `graph`, each graph as it is stored.
Result<ArchiveReport> describe_archive(const std::string& file, bool graph);

}  // namespace redpoll
