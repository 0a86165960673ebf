#include "host/coordinator/private_scores.h"

#include <cmath>
#include <numeric>

#include "device/algorithms/prepare_update.h"
#include "device/update/bounded_score.h"
#include "device/update/upload.h"
#include "engine/model/builtin.h"
#include "host/job/toml.h"
#include "host/privacy/noise.h"
#include "support/expect.h"

namespace redpoll {
namespace {

// The norm of the largest update with the most extreme score in a sum, over the sensitivity that the noise is
// sized for.
double share_of_sensitivity(const std::string& more) {
  const std::string keys = R"(model = "builtin:lenet"
    evaluation.devices = 1
    privacy = { clip_norm = 0.5, delta = 1e-6, noise_multiplier = 1000, max_participations = 1)";
  const Job job = must(job_from_tree(must(parse_toml(keys + more)), {}));
  const Model model = must(builtin_model("lenet", 0));
  const UpdateLayout layout = update_layout(model, {});
  const Aggregation plan = must(plan_aggregation(job, model, layout, 0));
  EXPECT_TRUE(check_terms(plan.terms, layout).ok());
  Update update{
      .differences = std::vector<float>(layout.differences, 9), .examples = 1, .score = {{NAN, -5}}};
  NamedTensors own;
  EXPECT_FALSE(prepare_update(update, plan.algorithm, plan.terms, layout, RandomKey(), own).fault);
  plan.admit(update, {}, {});
  UpdateSum sum = empty_sum(plan.summed);
  accumulate(sum, update, layout, kFullWeight, plan.rounding());

  JobState state;
  add_to_score_window(plan, sum.differences, state);
  for (size_t i = 0; const double expected : {1, 1, -1})
    EXPECT_NEAR(state.score_window.sums[i++], expected, 0.05);
  const double squares = std::accumulate(sum.differences.begin(), sum.differences.end(), 0.0,
                                         [](double total, double number) { return total + number * number; });
  return std::sqrt(squares) / (static_cast<double>(plan.deviation) / 1000);
}

TEST(PrivateScores, AreWithinTheSensitivityAndFillIt) {
  for (const char* more :
       {"}", R"(, clipping = "adaptive" })", "}\n[masking]", R"(, clipping = "adaptive" }
       [masking])",
        "}\ncompression.upload = 'int8'\n[masking]", "}\ncompression.upload = 'int4'\n[masking]"}) {
    const double share = share_of_sensitivity(more);
    EXPECT_LE(share, 1) << more;
    EXPECT_GT(share, 0.97) << more;
  }
}

TEST(PrivateScores, KnowTheNoiseInAnyRunOfATreesRounds) {
  constexpr size_t kNumbers = 4000;
  constexpr int64_t kRounds = 19;
  const PrivacyPlan plan{.tree_height = 3};
  std::vector<std::vector<int64_t>> running{std::vector<int64_t>(kNumbers)};
  std::string seeds;
  for (int64_t round = 1; round <= kRounds; ++round) {
    running.push_back(running.back());
    add_round_noise(running.back(), 100, plan.tree_height, round, Key{static_cast<uint8_t>(round)}, seeds);
  }
  for (size_t before = 0; before < kRounds; ++before) {
    for (size_t last = before + 1; last <= kRounds; ++last) {
      double squares = 0;
      for (size_t i = 0; i < kNumbers; ++i)
        squares += std::pow(static_cast<double>(running[last][i] - running[before][i]) / 100, 2);
      const double variance =
          variance_in_rounds(plan, static_cast<int64_t>(before + 1), static_cast<int64_t>(last - before));
      EXPECT_NEAR(squares / kNumbers / variance, 1, 0.1) << before << " to " << last;
    }
  }
}

// With c = 1, ½, ¼, ⅛, round t's noise is z[t] − z[t − 1] / 2 within a block.
TEST(PrivateScores, KnowTheNoiseInARunOfABltsRounds) {
  const PrivacyPlan plan{.blt = {.decays = {kBltOne / 2}, .scales = {kBltOne / 2}, .block = 4}};
  EXPECT_DOUBLE_EQ(variance_in_rounds(plan, 1, 1), 1);
  EXPECT_DOUBLE_EQ(variance_in_rounds(plan, 3, 1), 1.25);
  EXPECT_DOUBLE_EQ(variance_in_rounds(plan, 2, 3), 1.75);
  EXPECT_DOUBLE_EQ(variance_in_rounds(plan, 4, 3), 2.5);
}

}  // namespace
}  // namespace redpoll
