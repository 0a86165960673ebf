#include "federation/coordinator.h"

#include <cmath>
#include <set>

#include "base/random.h"
#include "federation/memory_store.h"
#include "support/expect.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// A job whose model is one number.
class Server {
 public:
  explicit Server(const FederationSettings& settings)
      : model_{.state = {{.name = "w", .value = Tensor(DType::kFloat32, {1})}}},
        coordinator_(settings, {}, update_layout(model_, {})),
        store_(weights_of(model_, update_layout(model_, {})), update_layout(model_, {}), settings) {}

  Reply send(const Event& event) { return must(coordinator_.handle(store_, event, now)); }
  int64_t task_of(const std::string& device) { return send(CheckIn{device}).task.value().id; }
  Reply upload(const std::string& device, int64_t task, float difference, int64_t examples = 1) {
    const Update update{.differences = {difference}, .examples = examples};
    return send(Upload{device, task, &update});
  }
  Reply contribute(const std::string& device, float difference, int64_t examples = 1) {
    return upload(device, task_of(device), difference, examples);
  }
  bool advances() { return send(Tick{}).verdict == Verdict::kAdvanced; }
  float weight() const { return store_.weights()->front().tensor.as<float>()[0]; }
  const Store& store() const { return store_; }

  Time now{};

 private:
  Model model_;
  Coordinator coordinator_;
  MemoryStore store_;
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
  EXPECT_EQ(step({.weighting = "equal"}), 6);
  EXPECT_EQ(step({.weight_cap = 8}), 6);
  EXPECT_EQ(step({.server_learning_rate = 0.5}), 2.5);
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
  EXPECT_EQ(server.contribute("b", 1e3).task->state, TaskState::kOutOfRange);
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

TEST(Coordinator, KeepsItsInvariantsUnderLostLateAndRepeatedEvents) {
  for (uint64_t seed = 0; seed < 20; ++seed) {
    Random random{RandomKey(seed)};
    const auto below = [&](int64_t bound) {
      return static_cast<int64_t>(random.below(static_cast<uint64_t>(bound)));
    };
    const FederationSettings settings{
        .rounds = 1000, .concurrency = 1 + below(5), .updates_per_round = 1 + below(5)};
    Server server(settings);
    std::vector<TaskRow> given;
    std::set<int64_t> accepted;
    for (int event = 0; event < 1500; ++event) {
      server.now += 5s * below(10);
      const int64_t kind = below(10);
      if (kind < 4 || given.empty()) {
        if (auto task = server.send(CheckIn{text(below(8))}).task) given.push_back(*task);
      } else if (kind < 9) {
        const TaskRow& row = given[given.size() - 1 - below(std::min<int64_t>(std::ssize(given), 8))];
        const Reply reply = server.upload(row.device, row.id, below(8) == 0 ? NAN : 1);
        if (reply.verdict == Verdict::kEnded && reply.task->state == TaskState::kAccepted) {
          ASSERT_TRUE(accepted.insert(row.id).second);
          ASSERT_EQ(row.version, server.store().state().version);
        }
      } else {
        server.advances();
      }
      const JobState state = server.store().state();
      ASSERT_EQ(std::ssize(server.store().open_tasks(Time::max())), state.tasks[TaskState::kOpen]);
      ASSERT_LE(state.tasks[TaskState::kOpen], settings.concurrency);
      ASSERT_LE(state.round.updates, settings.updates_per_round);
      ASSERT_EQ(state.round.updates, server.store().sum().updates);
      ASSERT_EQ(state.tasks[TaskState::kAccepted], std::ssize(accepted));
      ASSERT_EQ(server.weight(), state.version);
    }
    EXPECT_GT(server.store().state().version, 10);
  }
}

}  // namespace
}  // namespace redpoll
