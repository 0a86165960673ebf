// How a graph reads its weights, which decides whether one can be reduced and how it is packed.
#pragma once

#include <vector>

#include "engine/graph/graph.h"

namespace redpoll::compile {

struct WeightUse {
  bool as_layer = false;       // of a linear layer, or of a pointwise or patch convolution
  bool as_transposed = false;  // of a linear layer, with a row for each input
  bool as_embedding = false;
  bool otherwise = false;
};

/// Adds what the graph does with each state, by its index. May throw graph::Refusal.
void find_weight_uses(const graph::Graph& source, std::vector<WeightUse>& uses);

}  // namespace redpoll::compile
