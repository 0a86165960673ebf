// An exported graph's nodes as operations.
#pragma once

#include "archives/exported/recorder.h"
#include "archives/exported/scope.h"

namespace redpoll::exported {

/// `scope` holds the graph's inputs, and gains each node's results. Regions under `no_grad` or `autocast` are
/// inlined; any other subgraph is refused.
Status record_nodes(const Json& graph, Scope& scope, Recorder& recorder, bool with_gradient = true);

}  // namespace redpoll::exported
