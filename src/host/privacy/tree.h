// DP-FTRL's tree aggregation (Kairouz et al., 2021). Rounds come in blocks of 2^height. Within a block, round
// p (from 1) ends one node, of the last lowbit(p) rounds, and each node gets noise of its own. The sum of all
// rounds so far is released as a sum of nodes, so its noise grows far more slowly than the rounds.
#pragma once

#include <cstdint>

#include "device/update/blt.h"

namespace redpoll {

/// The tree height that leaves the least noise in the model. A block is no longer than the separation, so a
/// device is in a node at most once.
int64_t best_tree_height(int64_t rounds, Participation limits);

/// The most nodes of the first `rounds` rounds that one device can be in: its squared sensitivity, in clip
/// norms. Nodes that end in the first `skipped` rounds do not count; later ones that span those rounds do.
int64_t max_nodes(int64_t rounds, int64_t height, Participation limits, int64_t skipped = 0);

}  // namespace redpoll
