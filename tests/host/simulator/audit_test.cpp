// The faults here are made in the simulation's set-up, after the claim is fixed. No job can ask for them.
#include "host/simulator/audit/audit.h"

#include <cmath>
#include <numeric>

#include "device/data/samples.h"
#include "device/update/clipping.h"
#include "engine/model/layers.h"
#include "engine/model/losses.h"

namespace redpoll {
namespace {

using JobKeys = std::vector<std::string>;
using Sabotage = std::function<void(Aggregation&)>;

// 2,500 devices and 1,000 canaries train 8,002 parameters, for 20 rounds of 200.
Result<Audit> audit_with(const JobKeys& keys, const Sabotage& sabotage = {}, int threads = 1) {
  JobKeys all{"federation.rounds=20",   "federation.concurrency=200", "local.learning_rate=0.01",
              "privacy.clip_norm=0.05", "privacy.epsilon=4",          "privacy.delta=1e-5",
              "privacy.noise=seeded"};
  all.insert(all.end(), keys.begin(), keys.end());
  InMemory given{.model = build_model(nn::sequential({nn::linear(1600), nn::relu(), nn::linear(2)}),
                                      {.name = "wide", .input_shape = {2}})};
  must(set_loss(*given.model, "cross_entropy"));
  for (uint64_t i = 0; i < 2500; ++i) given.devices.push_back({text("user ", i), points(2, i)});
  AuditSetup prepared =
      RP_TRY(set_up_audit(must(job_from_tree(Tree::Table{}, {.overrides = all})), given, 0));
  if (sabotage) sabotage(prepared.setup.aggregation);
  return run_audit(std::move(prepared), {.threads = threads});
}

Sabotage noise_times(double share) {
  return [share](Aggregation& plan) {
    plan.deviation = std::max<int64_t>(1, std::llround(share * static_cast<double>(plan.deviation)));
  };
}

struct AuditedJob {
  const char* name;
  JobKeys keys;
};

void PrintTo(const AuditedJob& job, std::ostream* out) { *out << job.name; }  // NOLINT(*-identifier-naming)

class AuditOf : public testing::TestWithParam<AuditedJob> {};

INSTANTIATE_TEST_SUITE_P(
    Each, AuditOf,
    testing::Values(AuditedJob{"blt"}, AuditedJob{"tree", {"privacy.mechanism=tree"}},
                    AuditedJob{"poisson", {"privacy.sampling=poisson"}},
                    AuditedJob{"masked", {"masking.adds_noise=true", "compression.upload=int8"}},
                    AuditedJob{"async",
                               {"federation.mode=async", "federation.concurrency=400",
                                "federation.updates_per_round=200", "privacy.max_participations=2",
                                "simulation.fleet={variation = 1, dropout = 0.1}"}}),
    testing::PrintToStringParamName());

TEST_P(AuditOf, ComesNearTheClaimAndStaysWithinIt) {
  const Audit audit = must(audit_with(GetParam().keys));
  EXPECT_TRUE(audit.is_within_claim());
  EXPECT_GT(audit.all_versions.epsilon, 0.75 * audit.claim);
  EXPECT_LT(audit.final_model.epsilon, audit.all_versions.epsilon);
  EXPECT_LT(audit.margin.value(), 1.5);
}

TEST_P(AuditOf, FailsWithoutNoise) {
  const Audit audit = must(audit_with(GetParam().keys, noise_times(0)));
  EXPECT_FALSE(audit.is_within_claim());
  EXPECT_GT(audit.all_versions.lower_bound, 4 * audit.claim);
}

TEST_P(AuditOf, FailsWithThreeQuartersOfTheNoise) {
  EXPECT_FALSE(must(audit_with(GetParam().keys, noise_times(0.75))).is_within_claim());
}

TEST_P(AuditOf, FailsWithoutClipping) {
  const Audit audit = must(audit_with(GetParam().keys, [](Aggregation& plan) { plan.terms.clip_norm = 0; }));
  EXPECT_FALSE(audit.is_within_claim());
  EXPECT_GT(audit.all_versions.lower_bound, 2 * audit.claim);
}

// Elsewhere the other devices' progress hides the canaries in it.
TEST(Audit, FindsCanariesInTheFinalModel) {
  const JobKeys idle{"local.learning_rate=1e-9"};
  const Audit audit = must(audit_with(idle));
  EXPECT_GT(audit.final_model.lower_bound, 0.3 * audit.claim);
  EXPECT_LT(audit.final_model.epsilon, audit.claim);
  EXPECT_GT(must(audit_with(idle, noise_times(0))).final_model.lower_bound, audit.claim);
}

TEST(Audit, FailsIfDevicesTakePartTooOften) {
  EXPECT_EQ(must(audit_with({})).max_participations, 2);
  const Audit audit = must(audit_with({}, [](Aggregation& plan) {
    plan.privacy->limits.max_rounds = 20;
    plan.privacy->limits.separation = 5;
  }));
  EXPECT_EQ(audit.max_participations, 4);
  EXPECT_FALSE(audit.is_within_claim());
}

// Each round's fresh noise is as large as is claimed.
TEST(Audit, FailsIfLaterRoundsTakeBackTooMuchNoise) {
  const auto taller = [](Aggregation& plan) { plan.privacy->tree_height = 3; };
  const JobKeys flat{"privacy.mechanism=tree", "privacy.min_separation=1", "privacy.max_participations=2"};
  EXPECT_TRUE(must(audit_with(flat)).is_within_claim());
  EXPECT_FALSE(must(audit_with(flat, taller)).is_within_claim());
}

TEST(Audit, GivesCanariesTheFullWeightUnderAnAdaptiveNorm) {
  const Audit audit = must(audit_with({"privacy.clipping=adaptive", "federation.weight_cap=50"}));
  EXPECT_TRUE(audit.is_within_claim());
  EXPECT_GT(audit.all_versions.epsilon, 0.7 * audit.claim);
}

TEST(Audit, DoesNotDependOnTheThreads) {
  EXPECT_EQ(to_json(summary_of(must(audit_with({}, {}, 3)))), to_json(summary_of(must(audit_with({})))));
}

TEST(CanaryDirections, FoldingKeepsTheProductWithAnUpdate) {
  constexpr size_t kNumbers = 100'003;
  const CanaryDirections directions(kNumbers, RandomKey(1));
  ASSERT_EQ(directions.width(), 25'001);
  Random random(RandomKey(2));
  std::vector<double> update(kNumbers);
  for (double& number : update) number = random.normal();
  const std::vector<float> whole = directions.unfolded(7, std::sqrt(kNumbers));
  const std::vector<float> signs = directions.signs_of(7);
  EXPECT_NEAR(norm_of(whole), std::sqrt(kNumbers), 1e-3);
  EXPECT_NEAR(std::inner_product(whole.begin(), whole.end(), update.begin(), 0.0),
              std::inner_product(signs.begin(), signs.end(), directions.folded(update).begin(), 0.0), 1e-2);
}

// The bounds' confidence rests on this. The releases are far from Gaussian, and one repeats another.
TEST(CanaryScores, AreStandardNormalForCanariesThatHadNoEffect) {
  const CanaryDirections directions(1000, RandomKey(3));
  Random random(RandomKey(4));
  Releases releases(8, std::vector<float>(1000));
  for (size_t row = 1; row < 7; ++row) {
    for (size_t i = 0; i < 1000; ++i)
      releases[row][i] = releases[row - 1][i] + static_cast<float>(std::exp(random.normal()));
  }
  releases[7] = releases[6];
  std::vector<Appearances> canaries;
  for (size_t i = 0; i < 10'000; ++i) canaries.push_back({1 + i % 3, 4 + i % 4});
  const std::vector<double> scores = must(canary_scores(releases, canaries, directions));
  const Evidence evidence = mean_evidence(scores, canaries);
  EXPECT_NEAR(evidence.signal, 0, 3 * evidence.error);
  EXPECT_NEAR(norm_of(scores) / 100, 1, 0.03);
  EXPECT_EQ(leakage_of(evidence, 1e-5).lower_bound, 0);
}

}  // namespace
}  // namespace redpoll
