// What an exported program holds, as it is stored. This works for one that we cannot run, too.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/tree.h"

namespace redpoll::exported {

/// Tensors are given as text: "x: float32[s0, 3]".
struct Summary {
  std::string schema_version;
  std::map<std::string, int64_t> opsets;
  std::vector<std::string> verifiers;
  std::map<std::string, std::string> ranges;  // of each symbol, as "2 to 64"
  std::vector<std::string> inputs;            // the user's
  std::vector<std::string> outputs;           // the user's, and the loss
  std::vector<std::string> parameters;
  int64_t gradients = 0;
  std::map<std::string, int64_t> operators;  // calls of each target
  int64_t debug_handles = 0;
  /// Of all `memory.alloc` nodes whose sizes are numbers. Their offsets in an arena are not stored.
  int64_t allocated_bytes = 0;
};

Result<Summary> summarize(const Tree& program);

/// A line for each node.
Result<std::string> graph_text(const Tree& program);

/// The nodes of a graph and of the graphs among their arguments.
Result<std::vector<const Tree*>> all_nodes(const Tree& graph);

}  // namespace redpoll::exported
