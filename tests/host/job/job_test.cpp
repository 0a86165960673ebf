#include "host/job/job.h"

#include "base/files.h"
#include "host/job/toml.h"
#include "support/expect.h"

namespace redpoll {
namespace {

Result<Job> job_of(std::string_view toml, std::vector<std::string> overrides = {}) {
  return job_from_tree(RP_TRY(parse_toml(toml)), {"job.toml", "jobs", std::move(overrides)});
}

TEST(Job, HasDefaultsAndResolvesPaths) {
  const Job job = must(job_of(R"(model = "net.redpoll"
    [federation]
    concurrency = 7
    deadline = "1.5h"
    [simulation]
    data = "fashion-mnist:train"
    [evaluation]
    data = "/data/test.csv"
    [devices]
    access = "token"
    [flare])"));
  EXPECT_EQ(job.name, "job");
  EXPECT_EQ(job.model, "jobs/net.redpoll");
  EXPECT_EQ(job.simulation.data, "fashion-mnist:train");
  EXPECT_EQ(job.evaluation.data, "/data/test.csv");
  EXPECT_EQ(job.federation.updates_per_round, 7);
  EXPECT_EQ(job.federation.deadline, std::chrono::minutes(90));
  EXPECT_EQ(job.local.batching.batch_size, 10);
}

TEST(Job, TakesOverridesWithoutQuotes) {
  const Job job = must(job_of("[local]\nmomentum = 0.9\nepochs = 4",
                              {"name=2024", "local.optimizer=adam", "local.learning_rate=.5",
                               "local.epochs = 2", "local.shuffle=False", "trainable=[head.*, body.0.*]",
                               "data.features=[1, \"b\"]", "simulation.devices=1e6", "loss=\"mse\""}));
  EXPECT_EQ(job.name, "2024");
  EXPECT_EQ(job.local.optimizer.rule, OptimizerRule::kAdam);
  EXPECT_EQ(job.local.optimizer.rate(), 0.5);
  EXPECT_EQ(job.local.epochs, 2);
  EXPECT_FALSE(job.local.batching.shuffle);
  EXPECT_EQ(job.trainable, (std::vector<std::string>{"head.*", "body.0.*"}));
  EXPECT_EQ(job.data.features, (std::vector<std::string>{"1", "b"}));
  EXPECT_EQ(job.simulation.devices, 1'000'000);
  EXPECT_EQ(job.loss, "mse");
}

TEST(Job, ComesFromJsonToo) {
  const Tree tree = must(parse_json(R"({"seed": 3, "loss": null, "local": {"learning_rate": 1}})"));
  EXPECT_EQ(must(job_from_tree(tree, {})).local.optimizer.rate(), 1);
  EXPECT_EQ(to_json(tree), R"({"seed":3,"loss":null,"local":{"learning_rate":1}})");
  EXPECT_TRUE(fails_with(parse_json(std::string(30'000, '[') + std::string(30'000, ']')), {"nesting"}));
  EXPECT_TRUE(fails_with(parse_json("{\n\"a\" 1}"), {"line 2"}));
}

TEST(Job, NamesThePlaceAndCauseOfEachFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"[local]\n\nepoch = 1", "job.toml: line 3: unknown key 'local.epoch'; did you mean 'local.epochs'?"},
      {"[local]\nlr = 1", "did you mean 'local.learning_rate'?"},
      {"[local]\nrounds = 1", "did you mean 'federation.rounds'?"},
      {"[local]\nzebra = 1", "the keys of [local] are epochs, steps, batch_size"},
      {"[federaton]", "did you mean 'federation'?"},
      {"local = 1", "local must be a table"},
      {"[local]\nepochs = 0", "job.toml: line 2: local.epochs must be at least 1, but is 0"},
      {"[local]\nepochs = 1.5", "must be a whole number"},
      {"[local]\nepochs = \"2\"", "must be a whole number, but is '2'"},
      {"[local]\nlearning_rate = -0.1", "must be at least 0, but is -0.1"},
      {"[local]\nlearning_rate = nan", "must be a number"},
      {"[local]\nlearning_rate = inf", "must be at most"},
      {"[local]\noptimizer = \"lion\"", "must be 'sgd', 'adam' or 'adamw', but is 'lion'"},
      {"[local]\nnesterov = true", "needs local.momentum"},
      {"[local]\nbeta1 = 0.5", "line 2: local.beta1 has no effect when local.optimizer is 'sgd'"},
      {"[federation]\ndeadline = 10", "a time with its unit"},
      {"[federation]\nmin_gap = \"h\"", "must be from 1ms to 365d, but is 'h'"},
      {"[federation]\nconcurrency = 100000", "set federation.updates_per_round"},
      {"[federation]\nmode = \"async\"", "an asynchronous job must say how many"},
      {"[privacy]", "privacy.clip_norm is missing"},
      {"private = [\"head.*\"]\ndevices.access = \"open\"\n[flare]", "cannot go with [flare]"},
      {"[[simulation.fleet]]\ndropuot = 0.1", "class 1: 'dropuot' is unknown; did you mean 'dropout'?"},
      {"[evaluation]\ntarget = 80", "must be a fraction"},
      {"trainable = []", "one or more"},
      {"seed = 1\nname = fashion", "line 2, column"},
      {"seed = 1\nseed = 2", "line 2"},
      {"a = " + std::string(10'000, '['), "nested"},
  };
  for (const auto& [toml, message] : cases) EXPECT_TRUE(fails_with(job_of(toml), {message}));
  std::string dotted = "a";
  for (int i = 0; i < 4000; ++i) dotted += ".a";
  EXPECT_TRUE(fails_with(job_of(dotted + " = 1"), {"nesting"}));
  EXPECT_TRUE(fails_with(job_of("", {"local.epochs"}), {"KEY=VALUE"}));
  EXPECT_TRUE(fails_with(job_of("", {"local.epochs=0"}), {"--set: local.epochs must be at least 1"}));
  EXPECT_TRUE(fails_with(job_of("", {"compression.upload=int2"}), {"'int4' or 'topk'"}));
}

TEST(Job, EveryKeyIsDocumented) {
  const Bytes page = must(read_file(JOBS_PAGE, 1 << 20));
  Job job;
  for (const Option& key : options_of(job)) {
    EXPECT_NE(as_text(page).find("`" + key.name + "`"), std::string::npos) << key.name;
  }
}

}  // namespace
}  // namespace redpoll
