// The BLT mechanism: its sensitivity against brute force, its fit, and its noise.
#include <gtest/gtest.h>

#include <bit>
#include <cmath>

#include "device/formats/crc32.h"
#include "host/coordinator/aggregation.h"
#include "host/privacy/blt_fit.h"
#include "host/privacy/blt_noise.h"
#include "host/privacy/wide_gaussian.h"

namespace redpoll {
namespace {

double real(int64_t fixed) { return static_cast<double>(fixed) / kBltOne; }

// Of C, with rounds from 0.
double entry(const Blt& blt, int64_t row, int64_t column) {
  if (row < column || row / blt.block != column / blt.block) return 0;
  double sum = row == column ? 1 : 0;
  for (size_t i = 0; row > column && i < blt.decays.size(); ++i)
    sum += real(blt.scales[i]) * std::pow(real(blt.decays[i]), row - column - 1);
  return sum;
}

// Each set of rounds that the limits allow, as bits.
std::vector<unsigned> patterns(int64_t rounds, Participation limits) {
  std::vector<unsigned> all;
  for (unsigned bits = 0; bits < 1U << rounds; ++bits) {
    bool is_allowed = std::popcount(bits) <= limits.max_rounds;
    for (int64_t apart = 1; apart < limits.separation; ++apart) is_allowed &= (bits & bits >> apart) == 0;
    if (is_allowed) all.push_back(bits);
  }
  return all;
}

double squares_of(const Blt& blt, unsigned pattern, int64_t first_row, int64_t rows) {
  double total = 0;
  for (int64_t row = first_row; row < rows; ++row) {
    double sum = 0;
    for (int64_t column = 0; column <= row; ++column)
      sum += (pattern >> column & 1U) * entry(blt, row, column);
    total += sum * sum;
  }
  return total;
}

double worst_squares(const Blt& blt, int64_t first_row, int64_t rows, Participation limits) {
  double worst = 0;
  for (const unsigned pattern : patterns(rows, limits))
    worst = std::max(worst, squares_of(blt, pattern, first_row, rows));
  return worst;
}

const Participation kLimits[] = {{1, 1}, {2, 1}, {12, 1}, {3, 2}, {6, 2}, {2, 5}, {4, 3}, {3, 20}};

TEST(Blt, SensitivityMatchesBruteForce) {
  for (const Participation limits : kLimits) {
    for (const Blt& blt : {fit_blt(12, limits), fit_blt(2052, {6, 342})}) {
      for (int64_t rounds = 0; rounds <= 12; ++rounds)
        EXPECT_NEAR(squared_sensitivity(blt, rounds, limits), worst_squares(blt, 0, rounds, limits), 1e-9);
    }
  }
}

TEST(Blt, SensitivityBeyondABlockIsABoundThatNeverFalls) {
  for (const Participation limits : kLimits) {
    for (const int64_t block : {1, 3, 5}) {
      const Blt blt = fit_blt(block, limits);
      for (int64_t rounds = block + 1; rounds <= 12; ++rounds) {
        const double bound = squared_sensitivity(blt, rounds, limits);
        const double worst = worst_squares(blt, 0, rounds, limits);
        EXPECT_GE(bound, worst - 1e-9);
        EXPECT_LE(bound, 1.5 * worst);
        EXPECT_GE(bound, squared_sensitivity(blt, rounds - 1, limits) - 1e-9);
      }
    }
  }
}

TEST(Blt, ARestoredBranchIsCountedWithWhatItsParentCarriesOver) {
  for (const Participation limits : kLimits) {
    for (const int64_t block : {4, 11}) {
      PrivacyPlan plan{.noise_multiplier = 1, .limits = limits, .blt = fit_blt(block, limits), .branch = "b"};
      for (plan.branch_start = 0; plan.branch_start < 11; ++plan.branch_start) {
        for (int64_t end = plan.branch_start + 1; end <= 11; ++end) {
          EXPECT_GE(plan.mechanisms_after(end).back().times,
                    worst_squares(plan.blt, plan.branch_start, end, limits) - 1e-9);
        }
      }
    }
  }
}

// The unmasker's rounds are those of the first branch, and then those of the second, which has forgotten the
// participations after its start.
TEST(Blt, BranchesThatShareAnUnmaskersNoiseAreCountedTogether) {
  constexpr int64_t kLost = 6;
  for (const Participation limits : kLimits) {
    const PrivacyPlan plan{.noise_multiplier = 1,
                           .limits = limits,
                           .blt = fit_blt(12, limits),
                           .unmasker_adds_noise = true,
                           .branch = "b",
                           .lost = {{"", {0, kLost}}}};
    for (int64_t end = 1; end <= 8; ++end) {
      double counted = 0;
      for (const Mechanism& one : plan.mechanisms_after(end)) counted += one.times;
      for (const unsigned first : patterns(kLost, limits)) {
        for (const unsigned second : patterns(end, limits))
          ASSERT_GE(counted, squares_of(plan.blt, first | second << kLost, 0, kLost + end) - 1e-9);
      }
    }
  }
}

TEST(Blt, RefusesParametersForWhichTheSensitivityDoesNotHold) {
  EXPECT_TRUE(check_blt({}).ok());
  EXPECT_TRUE(check_blt({{kBltOne / 2}, {kBltOne / 2}, 5}).ok());
  const std::vector<int64_t> five(5, 1000);
  for (const Blt& blt :
       {Blt{{kBltOne / 2}, {kBltOne / 2 + 1}, 5}, Blt{{kBltOne + 1}, {1}, 5}, Blt{{0}, {0}, 5},
        Blt{{kBltOne}, {-1}, 5}, Blt{{kBltOne}, {}, 5}, Blt{{kBltOne}, {1}, 0}, Blt{{}, {}, -1},
        Blt{{}, {}, kMaxPrivateRounds + 1}, Blt{five, {1, 1, 1, 1, 1}, 5}})
    EXPECT_FALSE(check_blt(blt).ok());
}

TEST(BltFit, IsSoundAndNoWorseThanIndependentNoiseAtAnySize) {
  for (const int64_t rounds : {1, 2, 3, 50, 10'000, 1'000'000}) {
    for (const Participation limits : {Participation{1, 1}, {rounds, 1}, {8, (rounds + 7) / 8}}) {
      const auto noise = [&](const Blt& blt) {
        return prefix_noise(blt, rounds) * std::sqrt(squared_sensitivity(blt, rounds, limits));
      };
      const Blt blt = fit_blt(rounds, limits);
      EXPECT_TRUE(check_blt(blt).ok());
      EXPECT_LE(noise(blt), noise({.block = rounds})) << rounds;
    }
  }
}

// Stored jobs rest on this. If it fails, put the old search back, and give the new one a new job format.
TEST(BltFit, NeverChanges) {
  std::string all;
  for (const int64_t rounds : {2, 7, 100, 200, 2052, 100'000}) {
    for (const Participation limits : {Participation{1, 1}, {6, (rounds + 5) / 6}, {4, 3}, {1000, 2}}) {
      const Blt blt = fit_blt(rounds, limits);
      all += to_json(Tree::List{blt.decays, blt.scales});
    }
  }
  EXPECT_EQ(crc32_of(bytes_of(all)), 1122793300U);
}

Key seed_of(int64_t round) { return Key{static_cast<unsigned char>(round)}; }

// Multiplying by C must give independent noise of the full deviation back, which is what the guarantee says.
TEST(BltNoise, IsIndependentNoiseTimesTheInverseOfC) {
  constexpr int64_t kRounds = 14;
  constexpr size_t kNumbers = 20'001;
  const Blt blt{{kBltOne - 1000, kBltOne / 2}, {kBltOne / 5, kBltOne / 3}, 9};
  for (const int64_t deviation : {int64_t{40}, int64_t{1} << 40, kMaxDeviation / 3 * 2, kMaxDeviation}) {
    std::vector<std::vector<int64_t>> noise;
    std::vector<std::vector<double>> whitened;
    std::vector<double> running(kNumbers);
    double squares = 0;
    NoiseBuffers buffers;
    for (int64_t round = 0; round < kRounds; ++round) {
      ASSERT_TRUE(
          add_blt_noise(noise.emplace_back(kNumbers), deviation, blt, round + 1, seed_of(round), buffers)
              .ok());
      EXPECT_EQ(buffers.size(), round + 1 == blt.block ? 0 : 16 * kNumbers);
      std::vector<double>& z = whitened.emplace_back(kNumbers);
      for (int64_t earlier = 0; earlier <= round; ++earlier) {
        const double factor = entry(blt, round, earlier) / static_cast<double>(deviation);
        for (size_t i = 0; i < kNumbers; ++i) z[i] += factor * static_cast<double>(noise[earlier][i]);
      }
      for (int64_t earlier = 0; earlier <= round; ++earlier) {
        double product = 0;
        for (size_t i = 0; i < kNumbers; ++i) product += z[i] * whitened[earlier][i] / kNumbers;
        EXPECT_NEAR(product, earlier == round ? 1 : 0, 0.04) << round << " " << earlier;
      }
      for (size_t i = 0; i < kNumbers; ++i) {
        running[i] += static_cast<double>(noise.back()[i]) / static_cast<double>(deviation);
        squares += running[i] * running[i] / kNumbers / kRounds;
      }
    }
    EXPECT_NEAR(std::sqrt(squares) / prefix_noise(blt, kRounds), 1, 0.01);
  }
}

// An unmasker repeats an answer from its stored seed, and a checkpoint replays one, perhaps in a later
// release.
TEST(BltNoise, NeverChangesForASeed) {
  const Blt blt{{kBltOne - 1000, kBltOne / 2}, {kBltOne / 5, kBltOne / 3}, 9};
  std::vector<int64_t> sums(5000, 7);
  NoiseBuffers buffers;
  for (int64_t round = 1; round <= 3; ++round)
    ASSERT_TRUE(add_blt_noise(sums, 123'456'789, blt, round, seed_of(round), buffers).ok());
  EXPECT_EQ(crc32_of(std::as_bytes(std::span(sums))), 3080939298U);
  const std::vector<int64_t> before = sums;
  buffers.pop_back();
  EXPECT_FALSE(add_blt_noise(sums, 123'456'789, blt, 4, seed_of(4), buffers).ok());
  EXPECT_EQ(sums, before);
}

TEST(BltNoise, MovesOnThroughASpoiledRound) {
  const UpdateLayout layout{.differences = 1};
  Aggregation aggregation = Aggregation::plain(layout);
  aggregation.terms = {.clip_norm = 1, .is_private = true, .masking = {.threshold = 2, .narrow = 1}};
  aggregation.privacy = PrivacyPlan{.blt = fit_blt(20, {})};
  aggregation.deviation = 1000;
  aggregation.divisor = 2;
  const std::vector<int64_t> masks{0};
  std::vector<NoiseBuffers> left;
  for (const int64_t number : {int64_t{0}, int64_t{1} << 62}) {
    JobState state;
    const UpdateSum sum{.differences = {number}, .weight = 2, .updates = 2};
    const RoundMean mean = *mean_of_round(aggregation, layout, {&sum, 1}, {seed_of(1), &masks}, {}, state);
    EXPECT_EQ(mean.spoiled.has_value(), number != 0);
    left.push_back(*mean.noise_buffers);
  }
  EXPECT_FALSE(left[0].empty());
  EXPECT_EQ(left[0], left[1]);
}

TEST(WideGaussian, HasATableThatIsRightTo110Bits) {
  // 2^128 / 81 · Σ exp(-k² / 8192) up to the strip, from Python's decimal at 60 digits.
  const struct {
    size_t strip;
    uint64_t high;
    uint64_t low;
  } known[] = {{0, 0x329161f9add3c0c, 0xa4587e6b74f03291},
               {1, 0x65212f6e9df5772, 0xd4cb1d4e076cb606},
               {64, 0xaf9ad01d046453fe, 0x7e0f8e82060ef759},
               {300, 0xff16e52a2ab0a125, 0xc53a646dac74cb60},
               {767, 0xff1711617d2faeee, 0x363c25ac99582522}};
  for (const auto& [strip, high, low] : known) {
    const Wide exact = Wide{high} << 64U | low;
    const Wide found = cumulative_chance_of_strip(strip);
    EXPECT_TRUE(std::max(exact, found) - std::min(exact, found) < 1U << 18U) << strip;
  }
}

TEST(WideGaussian, IsADiscreteGaussian) {
  constexpr int64_t kWidth = 3;
  constexpr double kDeviation = kWidth * kStripsPerDeviation;
  std::vector<int64_t> samples(8'000'000);
  SecretRandom random(Key{1});
  sample_wide_gaussian(samples, kWidth, random);
  constexpr int64_t kReach = 750;
  std::vector<double> counts(2 * kReach + 1);
  std::array<double, kWidth> by_offset{};
  for (const int64_t sample : samples) {
    if (std::abs(sample) > kReach) continue;
    ++counts[static_cast<size_t>(sample + kReach)];
    ++by_offset[static_cast<size_t>(std::abs(sample) % kWidth)];
  }
  double chi_squared = 0;
  for (int64_t x = -kReach; x <= kReach; ++x) {
    const double expected = static_cast<double>(samples.size()) *
                            std::exp(-std::pow(static_cast<double>(x) / kDeviation, 2) / 2) /
                            (kDeviation * std::sqrt(2 * M_PI));
    chi_squared += std::pow(counts[static_cast<size_t>(x + kReach)] - expected, 2) / expected;
    by_offset[static_cast<size_t>(std::abs(x) % kWidth)] -= expected;
  }
  EXPECT_NEAR(chi_squared, 2 * kReach + 1, 4 * std::sqrt(4 * kReach));
  // Without the rejection, the outer offsets would each be about 11,000 off.
  for (const double excess : by_offset) EXPECT_NEAR(excess, 0, 5000);
}

}  // namespace
}  // namespace redpoll
