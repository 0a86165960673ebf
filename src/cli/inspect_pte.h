// What `redpoll inspect` says of an ExecuTorch file, beside the model that is read from it.
#pragma once

#include <string>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

struct MethodsReport {
  Tree::Table json;
  std::string text;
};

Result<MethodsReport> describe_methods(const std::string& file);

}  // namespace redpoll
