#include "host/privacy/tree.h"

#include <algorithm>
#include <vector>

namespace redpoll {
namespace {

// How many of the nodes that end within `rounds` cover this round, which counts from 1.
int64_t nodes_over(int64_t round, int64_t rounds, int64_t height) {
  const int64_t block = int64_t{1} << height;
  const int64_t before = (round - 1) / block * block;
  int64_t nodes = 0;
  for (int64_t end = round - before; end <= block && before + end <= rounds; end += end & -end) ++nodes;
  return nodes;
}

}  // namespace

int64_t best_tree_height(int64_t rounds, Participation limits) {
  // A device is in about height + 1 nodes for each participation. A release sums the whole blocks, and half
  // the levels.
  const auto noise = [&](int64_t height) {
    return static_cast<double>(height + 1) * static_cast<double>((rounds >> height) + height);
  };
  int64_t best = 0;
  for (int64_t height = 1; (int64_t{1} << height) <= std::min(limits.separation, rounds); ++height) {
    if (noise(height) < noise(best)) best = height;
  }
  return best;
}

int64_t max_nodes(int64_t rounds, int64_t height, Participation limits, int64_t skipped) {
  constexpr int64_t kMaxWork = 10'000'000;
  const int64_t participations = max_participations_in(rounds, limits);
  if (height == 0) return max_participations_in(rounds - skipped, limits);
  if (participations > kMaxWork / std::max<int64_t>(rounds, 1)) return participations * (height + 1);
  // Dynamic programming: after pass k, most[r] is the answer for the first r rounds and k participations.
  std::vector<int64_t> most(static_cast<size_t>(rounds) + 1);
  std::vector<int64_t> with_fewer = most;
  for (int64_t pass = 0; pass < participations; ++pass) {
    std::swap(most, with_fewer);
    for (int64_t round = 1; round <= rounds; ++round) {
      const int64_t earlier =
          with_fewer[static_cast<size_t>(std::max<int64_t>(0, round - limits.separation))];
      const int64_t nodes =
          nodes_over(round, rounds, height) - (round <= skipped ? nodes_over(round, skipped, height) : 0);
      most[static_cast<size_t>(round)] = std::max(most[static_cast<size_t>(round - 1)], earlier + nodes);
    }
  }
  return most.back();
}

}  // namespace redpoll
