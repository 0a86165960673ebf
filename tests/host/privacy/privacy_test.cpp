#include <bit>
#include <cmath>
#include <map>

#include "host/coordinator/aggregation.h"
#include "host/coordinator/store.h"
#include "host/privacy/noise.h"
#include "host/privacy/tree.h"
#include "support/expect.h"

namespace redpoll {
namespace {

bool is_allowed(unsigned pattern, Participation limits) {
  for (unsigned apart = 1; apart < limits.separation; ++apart) {
    if ((pattern & (pattern >> apart)) != 0) return false;
  }
  return std::popcount(pattern) <= limits.max_rounds;
}

// Over every set of rounds that a device may be in: the sum of the squares of what it adds to each node.
int64_t squared_sensitivity(unsigned rounds, int64_t height, Participation limits, unsigned skipped = 0) {
  int64_t most = 0;
  for (unsigned pattern = 0; pattern < 1U << rounds; ++pattern) {
    if (!is_allowed(pattern, limits)) continue;
    int64_t squares = 0;
    for (unsigned round = skipped + 1; round <= rounds; ++round) {
      const unsigned span = 1U << std::min<int64_t>(std::countr_zero(round), height);
      const int64_t inside = std::popcount((pattern >> (round - span)) & ((1U << span) - 1));
      squares += inside * inside;
    }
    most = std::max(most, squares);
  }
  return most;
}

TEST(NoiseTree, ABranchHasTheSensitivityOfTheNodesThatItEnds) {
  constexpr unsigned kRounds = 11;
  for (unsigned skipped = 1; skipped < kRounds; ++skipped) {
    for (const Participation limits : {Participation{1, 8}, {2, 4}, {3, 2}, {4, 1}}) {
      for (int64_t height = 0; int64_t{1} << height <= limits.separation; ++height) {
        EXPECT_EQ(max_nodes(kRounds, height, limits, skipped),
                  squared_sensitivity(kRounds, height, limits, skipped))
            << skipped << " skipped, height " << height << ", " << limits.max_rounds << " times";
      }
    }
  }
}

TEST(NoiseTree, HasTheSensitivityThatBruteForceFinds) {
  for (unsigned rounds = 1; rounds <= 13; ++rounds) {
    for (int64_t separation = 1; separation <= rounds; ++separation) {
      for (const int64_t most : {1, 2, 3, 13}) {
        for (int64_t height = 0; int64_t{1} << height <= (most == 1 ? 16 : separation); ++height) {
          EXPECT_EQ(max_nodes(rounds, height, {most, separation}),
                    squared_sensitivity(rounds, height, {most, separation}))
              << rounds << " rounds, height " << height << ", " << most << " times, " << separation
              << " apart";
        }
      }
    }
  }
}

TEST(NoiseTree, LeavesOneNodeOfNoiseForEachBitOfTheRound) {
  constexpr int64_t kDeviation = 1'000'000;
  std::vector<int64_t> sums(20'000);
  std::string live;
  for (unsigned round = 1; round <= 11; ++round) {
    add_round_noise(sums, kDeviation, 2, round, Key{static_cast<unsigned char>(round)}, live);
    double variance = 0;
    for (const int64_t sum : sums)
      variance += std::pow(static_cast<double>(sum) / kDeviation, 2) / static_cast<double>(sums.size());
    const unsigned nodes = round / 4 + static_cast<unsigned>(std::popcount(round % 4));
    EXPECT_NEAR(variance / nodes, 1, 0.04) << round;
  }
}

TEST(NoiseTree, KeepsItsPlaceThroughASpoiledRound) {
  const UpdateLayout layout{.differences = 1};
  Aggregation aggregation = Aggregation::plain(layout);
  aggregation.terms = {.clip_norm = 1, .is_private = true, .masking = {.threshold = 2, .narrow = 1}};
  aggregation.privacy = PrivacyPlan{.tree_height = 3};
  aggregation.deviation = 1000;
  aggregation.divisor = 2;
  const std::vector<int64_t> masks{0};
  const auto seed_of = [](int64_t round) { return Key{static_cast<unsigned char>(round)}; };
  JobState state;
  for (int64_t round = 1; round <= 6; state.version = round++) {
    const UpdateSum sum{.differences = {round == 5 ? int64_t{1} << 62 : 0}, .weight = 2, .updates = 2};
    EXPECT_EQ(!mean_of_round(aggregation, layout, {&sum, 1}, {seed_of(round), &masks}, {}, state)->spoiled,
              round != 5);
  }
  // The node of rounds 1 to 4 is not replaced before round 8.
  EXPECT_EQ(state.noise_seeds, to_hex(seed_of(4)) + to_hex(seed_of(6)));
}

TEST(Noise, IsADiscreteGaussian) {
  constexpr int kDraws = 400'000;
  constexpr double kDeviation = 3;
  SecretRandom random(Key{1});
  std::map<int64_t, int> counts;
  for (int i = 0; i < kDraws; ++i) ++counts[discrete_gaussian(3, random)];
  for (int64_t x = -12; x <= 12; ++x) {
    const double expected = kDraws * std::exp(-std::pow(static_cast<double>(x) / kDeviation, 2) / 2) /
                            (kDeviation * std::sqrt(2 * M_PI));
    EXPECT_NEAR(counts[x], expected, 4 * std::sqrt(expected)) << x;
  }
}

}  // namespace
}  // namespace redpoll
