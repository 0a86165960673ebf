#include "host/coordinator/memory_store.h"
#include "host/job/eligibility.h"
#include "support/coordinated.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

struct InMemory {
  MemoryStore memory;
};

struct Server : InMemory, Driver {
  explicit Server(const FederationSettings& settings, const EvaluationSettings& evaluation = {})
      : InMemory{{one_weight(), one_weight_layout(), settings}}, Driver(memory, settings, evaluation) {}
};

TEST(Coordinator, WeighsByCappedExamplesOrEqually) {
  const auto step = [](FederationSettings settings) {
    settings.concurrency = settings.updates_per_round = 2;
    Server server(settings);
    server.contribute("a", 4, 30);
    EXPECT_FALSE(server.advances());
    server.contribute("b", 8, 10);
    EXPECT_TRUE(server.advances());
    return server.weight();
  };
  EXPECT_EQ(step({}), 5);
  EXPECT_EQ(step({.weighting = Weighting::kEqual}), 6);
  EXPECT_EQ(step({.weight_cap = 8}), 6);
  EXPECT_EQ(step({.server = {.learning_rate = 0.5}}), 2.5);
}

TEST(Coordinator, LeavesOutARoundThatWouldMakeAWeightInfinite) {
  Server server({.concurrency = 1, .updates_per_round = 1});
  for (const float change : {3e38F, 3e38F}) {
    server.contribute("a", change);
    EXPECT_TRUE(server.advances());
    EXPECT_EQ(server.weight(), 3e38F);
  }
}

TEST(Coordinator, GivesEachDeviceOneTurnAndCountsItOnce) {
  Server server({.rounds = 1, .concurrency = 1, .updates_per_round = 2});
  const int64_t task = server.task_of("a");
  EXPECT_EQ(server.task_of("a"), task);
  EXPECT_EQ(server.send(CheckIn{"b"}).verdict, Verdict::kRoundFull);
  EXPECT_EQ(server.upload("b", task, 9).verdict, Verdict::kUnknownTask);
  EXPECT_EQ(server.upload("a", task + 1, 9).verdict, Verdict::kUnknownTask);
  EXPECT_EQ(server.upload("a", task, 1).verdict, Verdict::kEnded);
  EXPECT_EQ(server.upload("a", task, 1).verdict, Verdict::kEndedBefore);
  EXPECT_EQ(server.send(CheckIn{"a"}).verdict, Verdict::kTookPart);
  server.contribute("b", 3);
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.weight(), 2);
  EXPECT_EQ(server.send(CheckIn{"a"}).verdict, Verdict::kFinished);
}

TEST(Coordinator, FreesThePlaceOfARefusedDeclinedOrSilentDevice) {
  Server server({.concurrency = 1, .updates_per_round = 1});
  EXPECT_EQ(server.contribute("a", NAN).task->state, TaskState::kNotFinite);
  EXPECT_EQ(server.contribute("b", 1, 0).task->state, TaskState::kOutOfRange);
  server.send(Decline{"c", server.task_of("c")});
  const int64_t silent = server.task_of("d");
  server.now += 10min;
  EXPECT_FALSE(server.advances());
  EXPECT_EQ(server.upload("d", silent, 5).task->state, TaskState::kExpired);
  server.contribute("e", 1);
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.weight(), 1);
  EXPECT_EQ(server.store().state().tasks.refused(), 2);
}

TEST(Coordinator, DropsTheSurplusOfOverSelection) {
  Server server({.concurrency = 3, .updates_per_round = 1});
  const int64_t slow = server.task_of("slow");
  const int64_t slower = server.task_of("slower");
  server.contribute("quick", 1);
  EXPECT_EQ(server.upload("slow", slow, 5).task->state, TaskState::kSurplus);
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.upload("slower", slower, 5).verdict, Verdict::kEndedBefore);
  EXPECT_EQ(server.weight(), 1);
  EXPECT_EQ(server.store().sum().updates, 0);
}

TEST(Coordinator, ClosesARoundThatCannotFillAfterADeadline) {
  Server server({.concurrency = 2, .updates_per_round = 2});
  server.contribute("only", 3);
  server.now += 9min;
  EXPECT_FALSE(server.advances());
  server.now += 1min;
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.weight(), 3);
}

TEST(Coordinator, WaitsForItsMinimumButNotForDevicesThatKeepFailing) {
  Server server({.concurrency = 3, .updates_per_round = 3, .min_updates = 2});
  server.contribute("a", 1);
  server.now += 1h;
  EXPECT_FALSE(server.advances());
  server.contribute("b", 3);
  server.now += 9min;
  server.task_of("silent");
  server.now += 9min;
  EXPECT_FALSE(server.advances());
  server.send(Decline{"silent", server.task_of("silent"), true});
  server.task_of("silent");
  server.now += 2min;
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.weight(), 2);
}

TEST(Coordinator, TakesASoundUpdateAfterARefusedOne) {
  Server server({.concurrency = 2, .updates_per_round = 2});
  const int64_t task = server.task_of("a");
  EXPECT_EQ(server.upload("a", task, NAN).task->state, TaskState::kNotFinite);
  EXPECT_EQ(server.upload("a", task, 1, 0).task->state, TaskState::kOutOfRange);
  EXPECT_EQ(server.upload("a", task, 1).task->state, TaskState::kAccepted);
  EXPECT_EQ(server.upload("a", task, 1).verdict, Verdict::kEndedBefore);
  EXPECT_EQ(server.state().tasks.total(), 1);
  EXPECT_EQ(server.state().round.updates, 1);
}

TEST(Coordinator, AsksADeviceThatDeclinedAgainAfterADeadline) {
  Server server({.concurrency = 1, .updates_per_round = 1});
  server.send(Decline{"only", server.task_of("only")});
  server.now += 9min;
  EXPECT_EQ(server.check_in("only"), Verdict::kTookPart);
  server.now += 1min;
  ASSERT_EQ(server.check_in("only"), Verdict::kTask);
  server.contribute("only", 1);
  EXPECT_TRUE(server.advances());
}

TEST(Coordinator, LetsADeviceTrainThatFailsToScore) {
  Server server({}, {.devices = 2});
  const auto ask = [&](const std::string& device) { return server.send(CheckIn{device, true}).task.value(); };
  server.send(ScoreReport{"diverged", ask("diverged").id, {1, 1, NAN}});
  EXPECT_EQ(ask("diverged").kind, TaskKind::kTrain);
  server.send(Decline{"slow", ask("slow").id, true});
  EXPECT_EQ(ask("slow").kind, TaskKind::kEvaluate);
  server.now += 10min;
  server.advances();
  EXPECT_EQ(ask("slow").kind, TaskKind::kTrain);
}

TEST(Coordinator, BarsNoDeviceForAsLongAsTheClockWasSetBack) {
  Server server({.concurrency = 1, .updates_per_round = 1, .min_gap = 1h});
  server.now = 100h;
  server.contribute("a", 1);
  EXPECT_TRUE(server.advances());
  server.now -= 1s;
  EXPECT_EQ(server.check_in("a"), Verdict::kTooSoon);
  server.now = 1h;
  EXPECT_EQ(server.check_in("a"), Verdict::kTask);
}

// The step of a round with one update of 12 that is three versions old, and ten fresh ones of 1.
float step_with_a_stale_update(StalenessWeighting staleness_weighting) {
  Server server({.mode = Mode::kAsync,
                 .concurrency = 2,
                 .updates_per_round = 11,
                 .weighting = Weighting::kEqual,
                 .staleness_weighting = staleness_weighting});
  const int64_t slow = server.task_of("slow");
  for (int round = 0; round < 3; ++round) {
    for (int device = 0; device < 11; ++device) server.contribute(text(device), 0);
    EXPECT_TRUE(server.advances());
  }
  server.upload("slow", slow, 12);
  for (int device = 0; device < 10; ++device) server.contribute(text(device), 1);
  EXPECT_EQ(server.state().round.staleness, 3);
  EXPECT_TRUE(server.advances());
  return server.weight();
}

TEST(Coordinator, WeighsStaleUpdates) {
  EXPECT_EQ(step_with_a_stale_update(StalenessWeighting::kNone), 2);
  EXPECT_NEAR(step_with_a_stale_update(StalenessWeighting::kSqrt), (12 / 2.0 + 10) / 11, 1e-6);
  EXPECT_NEAR(step_with_a_stale_update(StalenessWeighting::kFlare), (12 / 3.0 + 10 / 2.0) / 11, 1e-4);
}

TEST(Coordinator, EndsATaskPastTheStalenessLimit) {
  Server server({.mode = Mode::kAsync, .concurrency = 3, .updates_per_round = 1, .max_staleness = 1});
  const int64_t slow = server.task_of("slow");
  const int64_t slower = server.task_of("slower");
  server.contribute("quick", 1);
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.upload("slow", slow, 2).task->state, TaskState::kAccepted);
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(server.state().tasks[TaskState::kStale], 1);
  EXPECT_NE(server.upload("slower", slower, 4).verdict, Verdict::kEnded);
  EXPECT_EQ(server.weight(), 3);
}

TEST(Coordinator, RefillsOnlyWhenEnoughPlacesAreFree) {
  Server server({.mode = Mode::kAsync, .concurrency = 3, .updates_per_round = 9, .min_free_places = 2});
  for (const char* device : {"a", "b", "c"}) server.task_of(device);
  server.contribute("a", 1);
  EXPECT_EQ(server.check_in("d"), Verdict::kRoundFull);
  server.contribute("b", 1);
  EXPECT_EQ(server.check_in("d"), Verdict::kTask);
  EXPECT_EQ(server.check_in("e"), Verdict::kTask);
  EXPECT_EQ(server.check_in("f"), Verdict::kRoundFull);
}

TEST(Coordinator, RestsADeviceOrUsesItOnce) {
  Server rested({.concurrency = 1, .updates_per_round = 1, .min_gap = 1h});
  Server once({.concurrency = 1, .updates_per_round = 1, .device_reuse = false});
  for (int device = 0; device < 20; ++device) {
    for (Server* server : {&rested, &once}) {
      server->contribute(text(device), 1);
      EXPECT_TRUE(server->advances());
      server->now += 1min;
    }
  }
  EXPECT_EQ(once.check_in("0"), Verdict::kUsed);
  EXPECT_EQ(rested.send(CheckIn{"0"}).not_before, 1h);
  rested.now = 1h;
  EXPECT_EQ(rested.check_in("1"), Verdict::kTooSoon);
  EXPECT_EQ(rested.check_in("0"), Verdict::kTask);
}

TEST(Coordinator, PausesCancelsAndGivesUp) {
  const FederationSettings settings{
      .concurrency = 3, .updates_per_round = 3, .min_updates = 3, .give_up_after = 1h};
  Server server(settings);
  const int64_t task = server.task_of("a");
  server.send(Control::kPause);
  EXPECT_EQ(server.check_in("b"), Verdict::kPaused);
  EXPECT_EQ(server.upload("a", task, 1).task->state, TaskState::kAccepted);
  server.now += 2h;
  server.advances();
  server.send(Control::kResume);
  server.now += 59min;
  server.advances();
  EXPECT_EQ(server.check_in("b"), Verdict::kTask);
  server.now += 1min;
  server.advances();
  EXPECT_EQ(server.state().phase, Phase::kGaveUp);
  EXPECT_EQ(server.check_in("b"), Verdict::kFinished);

  Server cancelled(settings);
  const int64_t open = cancelled.task_of("a");
  cancelled.send(Control::kCancel);
  EXPECT_EQ(cancelled.upload("a", open, 1).verdict, Verdict::kEndedBefore);
  EXPECT_EQ(cancelled.send(Control::kResume).verdict, Verdict::kFinished);
}

TEST(Coordinator, SumsTheScoresOfDevicesAlsoAfterTheLastRound) {
  Server server({.rounds = 1, .concurrency = 1, .updates_per_round = 1}, {.devices = 2});
  const auto score = [&](const std::string& device, const Score& sums) {
    const TaskRow task = server.send(CheckIn{device, true}).task.value();
    EXPECT_EQ(task.kind, TaskKind::kEvaluate);
    EXPECT_EQ(server.upload(device, task.id, 1).verdict, Verdict::kUnknownTask);
    return server.send(ScoreReport{device, task.id, sums}).task->state;
  };
  server.contribute("a", 1);
  EXPECT_TRUE(server.advances());
  EXPECT_EQ(score("a", {4, 4, 2, 4, 3}), TaskState::kAccepted);
  EXPECT_EQ(server.send(CheckIn{"a", true}).verdict, Verdict::kFinished);
  EXPECT_EQ(score("liar", {4, 4, 2, 4, 5}), TaskState::kOutOfRange);
  EXPECT_EQ(score("b", {6, 6, 3, 6, 1}), TaskState::kAccepted);
  EXPECT_EQ(server.send(CheckIn{"c", true}).verdict, Verdict::kFinished);
  EXPECT_EQ(server.memory.scores().at(1).accuracy(), 0.4);
  EXPECT_EQ(server.memory.scores().at(1).loss(), 0.5);
}

TEST(Coordinator, KeepsItsInvariantsUnderLostLateRepeatedAndReorderedEvents) {
  for (uint64_t seed = 0; seed < 60; ++seed) {
    SCOPED_TRACE(seed);
    Chaos chaos(seed);
    MemoryStore store(one_weight(), one_weight_layout(), chaos.settings);
    chaos.run(store, 1500);
  }
}

TEST(Eligibility, ComparesWordsAndVersions) {
  const Tree rules = must(parse_json(
      R"({"platform": ["android", "iOS"], "app_version": ">= 2.9, < 3", "model": "!= iPhone14,2", "ram": ">=2048"})"));
  must(check_requirements(rules));
  const auto unmet = [&](const std::string& key, const std::string& value) {
    std::map<std::string, std::string> info{
        {"platform", "Android"}, {"app_version", "2.9"}, {"model", "x"}, {"ram", "2048"}};
    info[key] = value;
    return unmet_requirement(rules, info).value_or("").starts_with(key);
  };
  for (const char* version : {"2.9.0", "2.10", "v2.11-beta"}) EXPECT_FALSE(unmet("app_version", version));
  for (const char* version : {"2.8.9", "3.0", "10", "None", ""}) EXPECT_TRUE(unmet("app_version", version));
  EXPECT_FALSE(unmet("platform", "ios"));
  EXPECT_TRUE(unmet("platform", "web"));
  EXPECT_TRUE(unmet("model", "iPhone14,2"));
  EXPECT_TRUE(unmet("ram", "512"));
  EXPECT_TRUE(unmet_requirement(rules, {}));
  for (const char* bad : {R"({"a": ">= new"})", R"({"a": []})", R"({"a": 2.10})", R"({"a": ""})", "[]"})
    EXPECT_FALSE(check_requirements(must(parse_json(bad))).ok()) << bad;
}

}  // namespace
}  // namespace redpoll
