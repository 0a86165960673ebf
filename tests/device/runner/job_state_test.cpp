// What one storage keeps for several jobs, and what a job that is declined leaves alone.
#include "device/runner/fakes.h"
#include "device/runner/state/job_records.h"
#include "device/update/ring.h"

namespace redpoll::sdk {
namespace {

constexpr const char* kLayer = "linear2.weight";

Model with_private_layer() {
  Model model = builtin("xor");
  model.metadata[kPrivateKey] = text("\n", kLayer, "\n");
  return model;
}

// Gives the first number of the private layer that each task starts from, or 0 if it has none.
std::shared_ptr<std::vector<float>> watch_private_layer(World& world) {
  const auto seen = std::make_shared<std::vector<float>>();
  world.options.in_filters = {std::make_shared<FilterOf>([seen](Dxo&, Context& context) {
    const Tensor* layer = find_tensor(context.private_tensors, kLayer);
    seen->push_back(layer != nullptr ? layer->as<float>()[0] : 0);
    return Status();
  })};
  return seen;
}

Outcome do_task(World& world, const std::string& job) {
  world.options.job = job;
  world.job_id = "id-of-" + job;
  world.version = 0;
  return world.runner().run_once(world);
}

TEST(JobState, EachJobHasItsOwnPrivateLayers) {
  World alone(with_private_layer());
  alone.options.device = "phone";
  const auto expected = watch_private_layer(alone);
  for (int task = 0; task < 3; ++task) do_task(alone, "a");
  ASSERT_NE(expected->at(1), expected->at(2));

  World shared(with_private_layer());
  shared.options.device = "phone";
  const auto seen = watch_private_layer(shared);
  for (const char* job : {"a", "a", "b", "a", "b"}) do_task(shared, job);
  EXPECT_EQ(*seen, (std::vector<float>{0, expected->at(1), 0, expected->at(2), expected->at(1)}));
}

TEST(JobState, AnUnsentResultWaitsWhileAnotherJobRuns) {
  World world(with_private_layer());
  const auto seen = watch_private_layer(world);
  world.before = [](const Request& request) {
    return request.method == "PUT" ? std::optional(no_reply()) : std::nullopt;
  };
  EXPECT_EQ(do_task(world, "a").accepted, 0);
  world.before = nullptr;
  EXPECT_EQ(do_task(world, "b").accepted, 1);
  EXPECT_EQ(do_task(world, "a").accepted, 1);
  EXPECT_EQ(seen->size(), 2) << "the stored result should be sent without training";
  do_task(world, "a");
  EXPECT_NE(seen->back(), 0);
}

TEST(JobState, AFollowUpJobInheritsOnlyWhatItKeepsPrivate) {
  World first(with_private_layer());
  first.options.device = "phone";
  const auto trained = watch_private_layer(first);
  do_task(first, "a");
  const auto stored = first.stored;
  do_task(first, "a");

  for (const bool is_private : {true, false}) {
    World next(is_private ? with_private_layer() : builtin("xor"));
    next.stored = stored;
    next.config = json(R"({"private_from": "a"})");
    const auto seen = watch_private_layer(next);
    for (const char* job : {"b", "b", "a"}) EXPECT_EQ(do_task(next, job).accepted, 1);
    EXPECT_EQ(seen->at(0), is_private ? trained->at(1) : 0);
    EXPECT_EQ(seen->at(1) != seen->at(0), is_private) << "from then on they are the job's own";
    EXPECT_EQ(seen->at(2), seen->at(0)) << "the earlier job's stay, and never go into a shared layer";
  }
}

TEST(JobState, TheJobThatWasUsedLongestAgoMakesRoom) {
  World world(with_private_layer());
  const auto seen = watch_private_layer(world);
  for (size_t job = 0; job < kMaxStoredJobs; ++job) do_task(world, text(job));
  do_task(world, "0");
  const size_t records = world.stored.size();
  world.log.clear();
  do_task(world, "one more");
  EXPECT_EQ(world.stored.size(), records);
  EXPECT_NE(world.log.find("'id-of-1' is dropped"), std::string::npos) << world.log;
  do_task(world, "0");
  EXPECT_NE(seen->back(), 0);
}

TEST(JobState, RecordsUnderTheFirstReleasesKeysSurviveAKillAtAnyMoment) {
  World old(with_private_layer());
  const auto expected = watch_private_layer(old);
  do_task(old, "a");
  old.before = [](const Request& request) {
    return request.method == "PUT" ? std::optional(no_reply()) : std::nullopt;
  };
  do_task(old, "a");
  std::map<std::string, Bytes> released{{kPrivate, old.stored.at(key_for_job(kPrivate, "id-of-a"))}};
  for (const char* key : {"identity", "identity-copy"}) released[key] = old.stored.at(key);
  for (const char* kind : {kOutbox, kProposedPrivate}) released[kind] = old.stored.at(key_for_job(kind, "a"));
  old.before = nullptr;
  for (int task = 0; task < 2; ++task) do_task(old, "a");

  bool was_killed = true;
  for (int64_t moment = 1; was_killed; ++moment) {
    World world(with_private_layer());
    world.options.job = "a";
    world.stored = released;
    world.kill_at = moment;
    const auto seen = watch_private_layer(world);
    try {
      world.runner();
      was_killed = false;
    } catch (const Killed&) {
      was_killed = true;
    }
    world.kill_at = -1;
    for (int task = 0; task < 2; ++task) EXPECT_EQ(do_task(world, "a").accepted, 1);
    EXPECT_EQ(*seen, std::vector{expected->back()}) << moment;
    EXPECT_FALSE(world.stored.contains(kPrivate) || world.stored.contains(kOutbox));
  }
}

TEST(JobState, ADeclinedTaskReplacesNeitherTheModelNorTheProgram) {
  World world;
  world.options.keeps_model = true;
  Runner runner = world.runner();
  ASSERT_EQ(runner.run_once(world).accepted, 1);
  const Bytes program = world.stored.at("program");
  const Bytes model = write_safetensors(state_dict(must(runner.model())));

  const World other(builtin("mlp"));  // which the device's points do not fit
  world.job_id = "other";
  world.program = other.program;
  world.weights = other.weights;
  ASSERT_EQ(runner.run_once(world).declined, 1);
  EXPECT_EQ(write_safetensors(state_dict(must(runner.model()))), model);
  EXPECT_EQ(world.stored.at("program"), program);
  EXPECT_FALSE(world.stored.contains("program-next"));

  world.program = World(with_private_layer()).program;
  world.weights = World().weights;
  world.version = 0;
  ASSERT_EQ(world.runner().run_once(world).accepted, 1);
  EXPECT_NE(world.stored.at("program"), program);
}

TEST(JobState, APrivateOrMaskedJobNeedsAnIdentityThatLasts) {
  UploadTerms masked{.masking = {"id", std::string(64, '1'), 2}};
  std::tie(masked.masking.narrow, masked.masking.wide) = ring_sizes(masked, World().layout);
  for (const UploadTerms& terms : {UploadTerms{.clip_norm = 1, .is_private = true}, masked}) {
    for (const std::string_view storage : {"none", "forgetful", "lasting"}) {
      World world;
      world.config = Tree::Table{{"upload", json(protocol::encode(terms))}};
      world.keeps_records = storage == "lasting";
      const Outcome outcome =
          (storage == "none" ? must(Runner::create(world.options, {})) : world.runner()).run(world);
      EXPECT_EQ(outcome.accepted, storage == "lasting" ? 2 : 0) << storage << world.log;
      if (storage == "lasting") continue;
      EXPECT_EQ(outcome.ending, Ending::kFailed);
      EXPECT_NE(world.declinations.at(0).message.find("keeps no state"), std::string::npos);
      EXPECT_EQ(world.bytes_served, 0);
    }
  }
}

TEST(JobState, AResultThatWasStoredWithoutTheAppsDemandsIsNotSent) {
  World world;
  world.before = [](const Request& request) {
    return request.method == "PUT" ? std::optional(no_reply()) : std::nullopt;
  };
  world.runner().run_once(world);
  world.before = nullptr;
  world.options.unmasker_key = std::string(64, '1');
  EXPECT_EQ(world.run().declined, 1);
  EXPECT_TRUE(world.results.empty());
}

TEST(JobState, AnAppWithDemandsDeclinesToScoreAndGoesOnToTrain) {
  World world;
  world.task_name = "evaluate";
  world.options.data_source = source_of(sdk::dataset_of(points(10)), sdk::dataset_of(points(10)));
  world.options.can_evaluate = true;
  world.options.max_clip_norm = 1;
  world.after = [&](const Request& request, Response&) {
    if (request.path.ends_with("/decline")) world.task_name = "train";
    if (!request.path.ends_with("/check-in")) return;
    EXPECT_FALSE(must(protocol::decode<protocol::TaskRequest>(as_text(request.body))).can_evaluate);
  };
  const Outcome outcome = world.run();
  EXPECT_EQ(outcome.ending, Ending::kFinished);
  EXPECT_EQ(outcome.declined, 1);
  EXPECT_EQ(outcome.accepted, 1);
  EXPECT_EQ(world.results.count(0), 0);
}

}  // namespace
}  // namespace redpoll::sdk
