// The frozen prefix of a forward graph: what comes before any trainable weight and anything random, and
// treats each example by itself. Its results for an example are the same in every epoch.
#pragma once

#include "engine/graph/graph.h"

namespace redpoll::compile {

struct PrefixSplit {
  /// Its outputs are the values that the rest reads, each with the examples along its first axis.
  graph::Graph prefix;
  /// Takes those as further inputs, from `first_input` on.
  graph::Graph rest;
};

/// Nothing unless the prefix has a good part of the arithmetic. May throw graph::Refusal.
std::optional<PrefixSplit> split_frozen_prefix(const graph::Graph& forward, int64_t examples,
                                               int32_t first_input);

}  // namespace redpoll::compile
