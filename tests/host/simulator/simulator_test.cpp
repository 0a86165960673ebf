#include <atomic>

#include "base/scratch_folder.h"
#include "device/data/samples.h"
#include "engine/model/layers.h"
#include "engine/model/losses.h"
#include "host/simulator/devices/components.h"
#include "host/simulator/output/run_folder.h"
#include "host/simulator/simulate.h"

namespace redpoll {
namespace {

Job job_with(std::vector<std::string> overrides) {
  overrides.insert(overrides.begin(),
                   {"federation.rounds=5", "federation.concurrency=4", "local.batch_size=7"});
  return must(job_from_tree(Tree::Table{}, {.overrides = std::move(overrides)}));
}

SimulationOptions fleet_of(int64_t devices, int threads = 1) {
  SimulationOptions options{.given = {.model = builtin("xor"), .evaluation = {points(500, 99)}},
                            .threads = threads};
  for (int64_t i = 0; i < devices; ++i) {
    options.given.devices.push_back({text("user ", i), points(10 + 3 * i, static_cast<uint64_t>(i))});
  }
  return options;
}

// A device whose inputs are so large that its second step on them is not finite.
DeviceData wild_device(std::string id) {
  constexpr int64_t kRows = 40;
  std::vector<float> inputs;
  while (std::ssize(inputs) < 2 * kRows) inputs.insert(inputs.end(), {1e30F, 1e30F, -1e30F, -1e30F});
  return {std::move(id), dataset_of(Tensor::of<float>({kRows, 2}, inputs), Tensor(DType::kInt64, {kRows}))};
}

TEST(Simulator, LearnsFromDataInMemory) {
  const Simulation run =
      must(simulate(job_with({"federation.rounds=40", "local.learning_rate=1"}), fleet_of(12)));
  EXPECT_GT(run.accuracy().value(), 0.95);
  EXPECT_EQ(run.metrics.size(), 41);
  EXPECT_EQ(run.tasks[TaskState::kAccepted], 160);
  EXPECT_EQ(run.metrics.back().bytes_up, 160 * 22 * 4);
}

TEST(Simulator, GivesTheSameBitsOnAnyNumberOfThreads) {
  for (const char* round_size : {"federation.updates_per_round=2", "federation.updates_per_round=9"}) {
    const Job job = job_with({round_size, "local.momentum=0.9"});
    const Simulation alone = must(simulate(job, fleet_of(12)));
    EXPECT_EQ(alone.tasks[TaskState::kAccepted], 5 * job.federation.updates_per_round);
    for (const int threads : {2, 7}) {
      const Simulation together = must(simulate(job, fleet_of(12, threads)));
      EXPECT_EQ(together.model_sha256, alone.model_sha256);
      EXPECT_EQ(together.metrics.back().train_loss, alone.metrics.back().train_loss);
      EXPECT_EQ(together.metrics.back().evaluation->loss_sum, alone.metrics.back().evaluation->loss_sum);
    }
    EXPECT_NE(
        must(simulate(job_with({round_size, "local.momentum=0.9", "seed=1"}), fleet_of(12))).model_sha256,
        alone.model_sha256);
  }
}

TEST(Simulator, GoesOnWithoutDevicesThatDivergeOrHaveNoData) {
  const auto linear = [](SimulationOptions options) {
    options.given.model = build_model(nn::linear(2), {.name = "linear", .input_shape = {2}});
    must(set_loss(*options.given.model, "cross_entropy"));
    return options;
  };
  SimulationOptions mixed = linear(fleet_of(2, 2));
  mixed.given.devices.push_back(wild_device("wild"));
  mixed.given.devices.push_back({"empty", points(0)});
  const Simulation run = must(simulate(job_with({}), mixed));
  EXPECT_EQ(run.tasks.refused(), 5);
  EXPECT_EQ(run.tasks[TaskState::kDeclined], 5);
  EXPECT_EQ(run.warnings.size(), 2);
  EXPECT_EQ(run.model_sha256,
            must(simulate(job_with({"federation.concurrency=2"}), linear(fleet_of(2)))).model_sha256);

  mixed.given.devices = {wild_device("a"), wild_device("b")};
  EXPECT_TRUE(
      fails_with(simulate(job_with({"federation.concurrency=2"}), mixed), {"round 1", "all 2 were refused"}));
}

TEST(Simulator, KeepsTheLastWholeRoundWhenCancelled) {
  SimulationOptions options = fleet_of(6, 2);
  std::atomic<bool> stop = false;
  options.on_round = [&](const RoundMetrics& metrics) { stop = metrics.round == 3; };
  options.cancelled = [&] { return stop.load(); };
  const Simulation run = must(simulate(job_with({}), options));
  EXPECT_EQ(run.stopped.value().kind, ErrorKind::kCancelled);
  EXPECT_EQ(run.model_sha256, must(simulate(job_with({"federation.rounds=3"}), fleet_of(6))).model_sha256);
}

TEST(Simulator, ComputesNoUpdateThatIsDropped) {
  for (const char* mode : {"federation.mode=sync", "federation.mode=async"}) {
    SimulationOptions options = fleet_of(12);
    options.given.evaluation.clear();
    int64_t asked = 0;  // before each task, and before its one step
    options.cancelled = [&] { return ++asked < 0; };
    const Simulation run =
        must(simulate(job_with({mode, "federation.rounds=30", "federation.concurrency=8",
                                "federation.updates_per_round=1", "local.batch_size=100",
                                "federation.deadline=3s", "simulation.fleet={dropout = 0.2, variation = 1}"}),
                      options));
    EXPECT_GT(run.tasks.total(), 40);
    EXPECT_EQ(asked, 2 * 30);
  }
}

// Claims one example more with each task that it sees, which makes every round need a second plan.
class CountingFilter final : public sdk::Filter {
  Status filter(sdk::Dxo& dxo, sdk::Context& context, const sdk::AbortSignal& /*abort*/) override {
    if (tasks_ != context.version) return invalid("it has seen ", tasks_, " tasks");
    dxo.meta["dataset_size"] = ++tasks_;
    return {};
  }

  int64_t tasks_ = 0;
};

TEST(Simulator, GivesEachDeviceItsOwnComponentsAndEachTaskToThemOnce) {
  const auto app = std::make_shared<App>();
  app->registry.add("Counting", [](const sdk::Arguments&) -> Result<std::shared_ptr<sdk::Component>> {
    return std::make_shared<CountingFilter>();
  });
  app->around_task = [](const DeviceTask&, sdk::Context&, const std::function<Status()>& run) {
    return run();
  };
  const Job job = job_with({R"(devices.components=[{name = "own", type = "Counting"}])",
                            R"(devices.out_filters=["@own"])", "federation.weight_cap=4"});
  SimulationOptions options = fleet_of(4, 3);
  EXPECT_TRUE(fails_with(simulate(job, options), {"'Counting'", "resolver_registry"}));
  options.given.app = app;
  const Simulation run = must(simulate(job, options));
  EXPECT_EQ(run.tasks[TaskState::kAccepted], 20);
  EXPECT_TRUE(run.warnings.at(0).starts_with("4 updates counted as only 4 examples")) << run.warnings[0];
}

TEST(Simulator, RefusesAFleetThatCannotRunTheJob) {
  EXPECT_TRUE(
      fails_with(simulate(job_with({}), fleet_of(3)), {"federation.concurrency is 4", "only 3 devices"}));
  SimulationOptions twins = fleet_of(4);
  twins.given.devices[3].id = "user 0";
  EXPECT_TRUE(fails_with(simulate(job_with({}), twins), {"'user 0'"}));
}

TEST(RunFolder, ServesOneRunAtATimeAndLeavesNoEmptyFolder) {
  const ScratchFolder scratch;
  {
    const auto first = must(RunFolder::claim(scratch / "run", /*may_replace=*/false));
    EXPECT_TRUE(fails_with(RunFolder::claim(scratch / "run", /*may_replace=*/true), {"another run"}));
    EXPECT_EQ(scratch.entry_count(), 1);
  }
  EXPECT_EQ(scratch.entry_count(), 0);
}

}  // namespace
}  // namespace redpoll
