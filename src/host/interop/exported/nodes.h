// An exported graph's nodes as operations.
#pragma once

#include <functional>

#include "host/interop/exported/recorder.h"
#include "host/interop/exported/scope.h"

namespace redpoll::exported {

/// Records the work of a delegate's call, and defines the call's results in the scope.
using DelegateInliner = std::function<Status(const Tree& call, Scope& scope)>;

/// Defines the `names` in one scope as the `values` of another.
Status bind_values(std::span<const Tree> names, Scope& to, std::span<const Tree* const> values,
                   const Scope& from);

/// `scope` holds the graph's inputs, and gains each node's results. Regions under `no_grad` or `autocast` are
/// inlined; any other subgraph is refused.
Status record_nodes(const Tree& graph, Scope& scope, Recorder& recorder,
                    const DelegateInliner& inline_delegate, bool with_gradient = true);

}  // namespace redpoll::exported
