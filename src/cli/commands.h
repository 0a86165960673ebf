// What a command gives back to be printed.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/result.h"
#include "base/tree.h"

namespace redpoll {

/// What a command has to say. `json` goes to standard output under `--json`, and otherwise `text`.
struct Report {
  Tree json;
  std::string text;
  std::optional<Error> failure;  // of a command that has results all the same
  bool is_silent = false;        // another process of the run reports
  /// In place of `json`, if that is too large to make unless it is wanted.
  std::function<Tree()> make_json;
};

}  // namespace redpoll
