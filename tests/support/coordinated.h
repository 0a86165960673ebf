// A job whose model is one number, and random events for it. Every store is tried with these.
#pragma once

#include <cmath>
#include <functional>
#include <map>
#include <set>

#include "base/random.h"
#include "host/coordinator/coordinator.h"
#include "support/expect.h"

namespace redpoll {

inline NamedTensors one_weight() { return {{"w", Tensor(DType::kFloat32, {1})}}; }
inline UpdateLayout one_weight_layout() { return {.parts = {{.name = "w", .size = 1}}, .differences = 1}; }

inline Aggregation plain_aggregation(const FederationSettings& settings) {
  Aggregation aggregation = Aggregation::plain(one_weight_layout());
  add_server_optimizer(aggregation.algorithm, settings.server);
  return aggregation;
}

/// The store must start with `one_weight()`.
class Driver {
 public:
  Driver(WritableStore& store, const FederationSettings& settings, const EvaluationSettings& evaluation = {},
         const std::optional<Aggregation>& aggregation = {})
      : coordinator_(settings, evaluation, one_weight_layout(),
                     aggregation.value_or(plain_aggregation(settings))),
        store_(store) {}

  Reply send(const Event& event) { return must(coordinator_.handle(store_, event, now)); }
  Verdict check_in(const std::string& device) { return send(CheckIn{device}).verdict; }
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
  JobState state() const { return store_.state(); }
  const Store& store() const { return store_; }

  Time now{};

 private:
  Coordinator coordinator_;
  WritableStore& store_;
};

/// Messages are lost, late, repeated and out of order, and what must hold is checked after each. The expected
/// weight is worked out apart, from the replies alone.
class Chaos {
 public:
  explicit Chaos(uint64_t seed) : random_(RandomKey(seed)) {
    settings = {.mode = seed % 2 == 0 ? Mode::kSync : Mode::kAsync,
                .rounds = 1'000'000,
                .weighting = Weighting::kEqual};
    settings.concurrency = 1 + below(6);
    settings.updates_per_round = 1 + below(5);
    settings.min_updates = 1 + below(settings.updates_per_round);
    settings.max_staleness = below(4);
    settings.min_free_places = 1 + below(settings.concurrency);
    settings.device_reuse = below(4) > 0;
    settings.min_gap = std::chrono::minutes(below(2));
  }

  void run(
      WritableStore& store, int events, const std::function<void()>& between = [] {}) {
    Driver driver(store, settings, {.every = 2, .devices = 2});
    for (int event = 0; event < events && !testing::Test::HasFatalFailure(); ++event) {
      driver.now += std::chrono::seconds(5) * below(10);
      step(driver);
      between();
      check(driver);
    }
    EXPECT_GT(store.state().version, 3);
  }

  FederationSettings settings;

 private:
  int64_t below(int64_t bound) { return static_cast<int64_t>(random_.below(static_cast<uint64_t>(bound))); }

  void step(Driver& driver) {
    const int64_t kind = below(100);
    if (kind < 40 || given_.empty()) return check_in(driver);
    const TaskRow row = given_[given_.size() - 1 - below(std::min<int64_t>(std::ssize(given_), 8))];
    if (kind < 75) return report(driver, row);
    if (kind < 78) {
      driver.send(Decline{row.device, row.id, below(2) == 0});
    } else if (kind < 80) {
      ASSERT_NE(driver.upload("stranger", row.id, 100).verdict, Verdict::kEnded);
    } else if (kind < 85) {
      driver.send(below(5) == 0 ? Control::kPause : Control::kResume);
    } else if (driver.advances()) {
      ASSERT_GE(std::ssize(round_), settings.min_updates);
      double sum = 0;
      for (const float difference : round_) sum += difference;
      weight_ = static_cast<float>(weight_ + sum / static_cast<double>(round_.size()));
      round_.clear();
    }
  }

  void check_in(Driver& driver) {
    const std::string device = text(below(settings.device_reuse ? 8 : 500));
    const int64_t new_id = driver.state().next_task_id();
    const std::optional<TaskRow> task = driver.send(CheckIn{device, below(4) == 0}).task;
    if (!task) return;
    given_.push_back(*task);
    if (task->id != new_id || task->kind != TaskKind::kTrain) return;
    ASSERT_EQ(driver.state().phase, Phase::kRunning);
    if (!last_update_.contains(device)) return;
    ASSERT_TRUE(settings.device_reuse);
    ASSERT_GE(driver.now, last_update_[device] + settings.min_gap);
  }

  void report(Driver& driver, const TaskRow& row) {
    const float difference = below(8) == 0 ? NAN : static_cast<float>(below(9) - 4);
    const bool trains = row.kind == TaskKind::kTrain;
    const Reply reply = trains ? driver.upload(row.device, row.id, difference)
                               : driver.send(ScoreReport{row.device, row.id, {1, 1, difference}});
    if (reply.verdict != Verdict::kEnded || reply.task->state != TaskState::kAccepted) return;
    ASSERT_FALSE(std::isnan(difference));
    ASSERT_TRUE(accepted_.emplace(row.kind, row.device, row.version).second);
    if (!trains) return;
    ASSERT_LE(driver.state().version - row.version, settings.is_async() ? settings.max_staleness : 0);
    round_.push_back(difference);
    last_update_[row.device] = driver.now;
  }

  void check(const Driver& driver) const {
    const JobState state = driver.state();
    const int64_t open = state.tasks[TaskState::kOpen];
    ASSERT_EQ(std::ssize(driver.store().open_tasks(Time::max())), open + state.evaluations[TaskState::kOpen]);
    ASSERT_EQ(std::ssize(driver.store().open_tasks_before(state.version + 1)), open);
    ASSERT_LE(open, settings.concurrency);
    ASSERT_LE(state.round.updates, settings.updates_per_round);
    ASSERT_EQ(state.round.updates, std::ssize(round_));
    ASSERT_EQ(state.round.updates, driver.store().sum().updates);
    ASSERT_EQ(state.tasks[TaskState::kAccepted] + state.evaluations[TaskState::kAccepted],
              std::ssize(accepted_));
    ASSERT_TRUE(state.scoring_taken >= 0 && state.scoring_taken <= 2);
    ASSERT_NEAR(driver.weight(), weight_, 1e-4);
  }

  Random random_;
  std::vector<TaskRow> given_;
  std::set<std::tuple<TaskKind, std::string, int64_t>> accepted_;
  std::map<std::string, Time> last_update_;
  std::vector<float> round_;
  float weight_ = 0;
};

}  // namespace redpoll
