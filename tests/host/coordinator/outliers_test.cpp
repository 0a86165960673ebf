#include "host/coordinator/memory_store.h"
#include "host/coordinator/state_text.h"
#include "host/job/scores.h"
#include "support/coordinated.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// A job of one weight with the default bounds, whose rounds take an update from each of its devices.
class Guarded {
 public:
  explicit Guarded(int64_t devices, bool is_weighted = true)
      : settings_{.concurrency = devices,
                  .updates_per_round = devices,
                  .weighting = is_weighted ? Weighting::kExamples : Weighting::kEqual},
        store_(one_weight(), one_weight_layout(), settings_),
        driver(store_, settings_, {}, aggregation(is_weighted)) {}

  /// Devices from `first` on each send this. Gives how far the weight moves when the round closes, or NaN.
  float finish_round(float difference, int64_t examples = 10, int64_t first = 0) {
    const float before = driver.weight();
    for (int64_t i = first; i < settings_.concurrency; ++i) driver.contribute(text(i), difference, examples);
    return driver.advances() ? driver.weight() - before : NAN;
  }

  TaskState outcome(const std::string& device, float difference, int64_t examples = 10) {
    return driver.contribute(device, difference, examples).task->state;
  }

 private:
  static Aggregation aggregation(bool is_weighted) {
    Aggregation plan = Aggregation::plain(one_weight_layout());
    plan.bounds_outliers = true;
    plan.terms.weight_cap = is_weighted ? kFullWeight : 1;
    return plan;
  }

  FederationSettings settings_;
  MemoryStore store_;

 public:
  Driver driver;
};

TEST(Outliers, AHugeUpdateIsRefusedHoweverOftenItComes) {
  for (const bool is_weighted : {true, false}) {
    Guarded job(10, is_weighted);
    job.finish_round(0.25);
    for (int round = 0; round < 30; ++round) {
      for (int attempt = 0; attempt < 20; ++attempt) EXPECT_EQ(job.outcome("bad", 20), TaskState::kOutlier);
      EXPECT_EQ(job.finish_round(0.25), 0.25);
    }
  }
}

TEST(Outliers, TheBoundGrowsWithTheParameters) {
  Guarded job(5);
  job.finish_round(200'000);
  for (int round = 0; round < 190; ++round) job.finish_round(0.25);
  EXPECT_EQ(job.outcome("0", 15'000), TaskState::kAccepted);
  EXPECT_EQ(job.outcome("1", 25'000), TaskState::kOutlier);
}

TEST(Outliers, AClaimOfManyExamplesGainsLittleHoweverOftenItComes) {
  Guarded job(50);
  job.finish_round(0.25);
  for (int round = 0; round < 30; ++round) {
    EXPECT_EQ(job.outcome("0", -100, kFullWeight), TaskState::kAccepted);
    EXPECT_GT(job.finish_round(0.25, 10, 1), 0.1);
  }
}

TEST(Outliers, ASizeThatTwoDevicesClaimIsTrusted) {
  Guarded job(10);
  job.finish_round(0.25);
  const auto with_giants = [&] {
    EXPECT_EQ(job.outcome("0", 8, 10'000), TaskState::kAccepted);
    EXPECT_EQ(job.outcome("1", 8, 10'000), TaskState::kAccepted);
    return job.finish_round(0.25, 10, 2);
  };
  EXPECT_LT(with_giants(), 1);
  EXPECT_NEAR(with_giants(), (8.0 * 20'000 + 0.25 * 80) / 20'080, 1e-5);
}

TEST(Outliers, ALoneGiantIsTrustedOnceItHasMovedLikeOne) {
  const double in_full = (8.0 * 10'000 + 0.25 * 90) / 10'090;
  for (const bool is_late : {false, true}) {
    Guarded job(10);
    if (is_late) job.finish_round(0.25);
    job.outcome("0", 8, 10'000);
    const float first = job.finish_round(0.25, 10, 1);
    EXPECT_EQ(first > 1, !is_late);
    job.outcome("0", 8, 10'000);
    EXPECT_NEAR(job.finish_round(0.25, 10, 1), in_full, 1e-5);
  }
}

TEST(Outliers, ALiarOfTheFirstRoundIsNoGiant) {
  for (const float difference : {-8.0F, 0.125F}) {
    Guarded job(50);
    for (int round = 0; round < 5; ++round) {
      job.outcome("0", difference, 10'000);
      const float step = job.finish_round(0.25, 10, 1);
      if (round > 0) {
        EXPECT_GT(step, 0.14);
      } else if (difference < 0) {
        EXPECT_EQ(step, 0);
      }
    }
  }
}

TEST(Outliers, AFirstRoundWithOneIsLeftOut) {
  Guarded job(10);
  EXPECT_EQ(job.outcome("0", 127), TaskState::kAccepted);
  EXPECT_EQ(job.finish_round(0.25, 10, 1), 0);
  EXPECT_EQ(job.outcome("0", 127), TaskState::kOutlier);
  EXPECT_EQ(job.finish_round(0.25), 0.25);
}

TEST(Outliers, ARoundDoesNotWaitADeadlineForOne) {
  Guarded job(5);
  job.finish_round(0.25);
  job.outcome("0", 100);
  EXPECT_TRUE(std::isnan(job.finish_round(0.25, 10, 1)));
  job.driver.now += 2s;
  EXPECT_TRUE(job.driver.advances());
  EXPECT_EQ(job.driver.weight(), 0.5);
}

TEST(Outliers, TheBoundsFollowAFleetButNotOneDevice) {
  Guarded job(4);
  job.finish_round(0.25);
  job.outcome("0", 50);
  job.driver.now += 24h;
  EXPECT_FALSE(job.driver.advances());

  EXPECT_TRUE(std::isnan(job.finish_round(50)));
  job.driver.now += 10min;
  EXPECT_TRUE(job.driver.advances());
  EXPECT_EQ(job.driver.weight(), 0.25);
  EXPECT_EQ(job.finish_round(50), 50);
}

TEST(Outliers, TheOrderOfArrivalCannotMatter) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random{RandomKey(seed)};
    Guarded forwards(8);
    Guarded backwards(8);
    for (int round = 0; round < 12; ++round) {
      std::vector<std::pair<float, int64_t>> updates(8);
      for (auto& [difference, examples] : updates) {
        difference = static_cast<float>(std::min(100.0, std::exp(2 * random.normal()) / 10));
        examples = std::llround(std::exp(9 * random.uniform() * random.uniform()));
      }
      for (size_t i = 0; i < 8; ++i) {
        forwards.outcome(text(i), updates[i].first, updates[i].second);
        backwards.outcome(text(7 - i), updates[7 - i].first, updates[7 - i].second);
      }
      for (Guarded* job : {&forwards, &backwards}) {
        const JobState open = job->driver.state();
        EXPECT_EQ(state_in(must(parse_json(to_json(fields_of(open))))), open);
        job->driver.now += 10min;
        ASSERT_TRUE(job->driver.advances());
      }
      ASSERT_EQ(forwards.driver.weight(), backwards.driver.weight());
    }
  }
}

TEST(Outliers, BuffersAreJudgedByTheirChange) {
  const UpdateLayout layout{
      .parts = {{"mean", PartKind::kValue, 0, 0, 1}, {"count", PartKind::kCounter, 1, 0, 1}},
      .values = 1,
      .counters = 1};
  const auto size = [&](float mean, int64_t count, int64_t count_before) {
    const NamedTensors weights = {{"mean", Tensor::of<float>({1}, {1})},
                                  {"count", Tensor::of<int64_t>({1}, {count_before})}};
    return size_of(Update{.values = {mean}, .counters = {count}, .examples = 10}, layout, weights);
  };
  const auto first_round = [&](SizeBounds& bounds, const UpdateSize& last) {
    for (const char* device : {"a", "b"}) bounds.add_accepted(device, size(1, 1, 0), 10);
    bounds.add_accepted("last", last, 10);
    return bounds.close_round(3, {});
  };
  for (const UpdateSize& bad : {size(90, 1, 0), size(1, int64_t{1} << 52, 0)}) {
    SizeBounds spoiled;
    EXPECT_EQ(first_round(spoiled, bad).value().device, "last");
    SizeBounds sound;
    EXPECT_FALSE(first_round(sound, size(1, 1, 0)));
    EXPECT_TRUE(sound.objection_to(bad));
    EXPECT_FALSE(sound.objection_to(size(1.5, 1'000'001, 1'000'000)));
  }
}

TEST(Outliers, AMaskedRoundIsJudgedByItsMean) {
  SizeBounds bounds;
  EXPECT_FALSE(bounds.close_masked_round({.norms = {0.25}}));
  EXPECT_TRUE(bounds.close_masked_round({.norms = {600}}));
  EXPECT_FALSE(bounds.close_masked_round({.norms = {0.25}}));
}

TEST(Queue, ADeviceWhoseTasksKeepExpiringGetsOnlyAPlaceThatNoOtherWants) {
  const FederationSettings settings{.concurrency = 1, .updates_per_round = 1};
  MemoryStore store(one_weight(), one_weight_layout(), settings);
  Driver driver(store, settings);
  driver.task_of("silent");
  driver.now += 10min;
  driver.advances();
  const int64_t held = driver.task_of("silent");
  driver.now += 9min;
  driver.send(Decline{"silent", held, true});
  for (int round = 0; round < 10; ++round) {
    driver.now += 4min;
    EXPECT_EQ(driver.check_in("silent"), Verdict::kTooSoon);
    driver.contribute(text(round), 1);
    EXPECT_TRUE(driver.advances());
  }
  driver.now += 5min;
  EXPECT_EQ(driver.send(CheckIn{"silent"}).task->deadline, driver.now + 5min);
  driver.contribute("silent", 1);
  EXPECT_TRUE(driver.advances());
  EXPECT_EQ(driver.check_in("silent"), Verdict::kTask);
}

TEST(MeanLoss, LeavesOutOneClaimThatIsFarBeyondTheRest) {
  const auto mean_of = [](std::initializer_list<double> losses) {
    RoundTally tally;
    LargestLoss largest;
    for (const double loss : losses) largest.add(10, loss, tally);
    largest.settle(tally);
    return tally.loss_sum / static_cast<double>(tally.examples);
  };
  EXPECT_EQ(mean_of({1, 1e300, 3}), 2);
  EXPECT_EQ(mean_of({-1e9, 1, 3}), 2);
  EXPECT_EQ(mean_of({1, 2, 15}), 6);
  EXPECT_EQ(mean_of({1e9}), 1e9);
}

Score report_of(int64_t examples, double accuracy, double loss) {
  const auto count = static_cast<double>(examples);
  return {.examples = examples,
          .loss_weight = examples,
          .loss_sum = loss * count,
          .labels = examples,
          .correct = std::llround(accuracy * count)};
}

// Through its stored form after each report, as on a server.
ScoreSheet sheet_of(const std::vector<Score>& reports) {
  ScoreSheet sheet;
  for (const Score& report : reports) {
    sheet.add(report);
    sheet = sheet_in(must(parse_json(to_json(tree_of(sheet)))));
  }
  return sheet;
}

TEST(DeviceScores, HonestOnesArePooledExactly) {
  Random random{RandomKey(1)};
  std::vector<Score> reports;
  Score total;
  for (int device = 0; device < 300; ++device) {
    reports.push_back(
        report_of(std::llround(std::exp(7 * random.uniform())), random.uniform(), 3 * random.uniform()));
    total += reports.back();
  }
  const ScoreSheet sheet = sheet_of(reports);
  EXPECT_EQ(sheet.total.labels, total.labels);
  EXPECT_EQ(sheet.total.correct, total.correct);
  EXPECT_NEAR(sheet.total.loss(), total.loss(), 1e-12);
  EXPECT_LT(sheet.extremes.size(), 25);
}

TEST(DeviceScores, NoOneDeviceDecidesAMetricOrEndsAJob) {
  const Score honest = report_of(100, 0.5, 0.7);
  const EvaluationSettings by_accuracy{.target = 0.55, .target_metric = "device_accuracy"};
  const EvaluationSettings by_loss{.target = 0.65, .target_metric = "device_loss"};
  for (size_t place = 0; place < 5; ++place) {
    const auto with = [&](const Score& claim) {
      std::vector<Score> reports(5, honest);
      reports[place] = claim;
      const ScoreSheet sheet = sheet_of(reports);
      EXPECT_FALSE(reaches_target(by_accuracy, std::nullopt, sheet));
      EXPECT_FALSE(reaches_target(by_loss, std::nullopt, sheet));
      return sheet.total;
    };
    EXPECT_EQ(with(report_of(int64_t{1} << 40, 1, 0)).accuracy(), 0.6);
    EXPECT_NEAR(with(report_of(100, 0.5, 1e20)).loss(), 0.7, 1e-12);
    EXPECT_NEAR(with(report_of(100, 0.5, -1e20)).loss(), 0.7, 1e-12);
    EXPECT_NEAR(with(report_of(900, 1, 0)).accuracy().value(), 2.0 / 3, 1e-12);
    EXPECT_NEAR(with(report_of(900, 1, -5)).loss(), 0.7, 1e-12);
  }
  EXPECT_TRUE(reaches_target(by_accuracy, std::nullopt, sheet_of(std::vector(5, report_of(100, 0.6, 1)))));
  EXPECT_TRUE(reaches_target(by_accuracy, std::nullopt, sheet_of({report_of(100, 0.6, 1)})));
}

}  // namespace
}  // namespace redpoll
