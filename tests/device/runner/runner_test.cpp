#include <cmath>
#include <set>

#include "device/runner/fakes.h"
#include "device/runner/state/job_records.h"

namespace redpoll::sdk {
namespace {

using namespace std::chrono_literals;

bool has(const std::string& whole, std::string_view part) { return whole.find(part) != std::string::npos; }
std::string error_of(const Outcome& outcome) { return outcome.error ? outcome.error->message : "no error"; }

void use_flare(World& world) {
  world.options.protocol = Protocol::kFlare;
  world.options.model = std::make_shared<const Model>(world.model);
}

void on_each_step(World& world, const std::function<void()>& call) {
  world.options.handlers.push_back(std::make_shared<HandlerOf>([call](const Event& event, Context&) {
    if (event.type == kLossGenerated) call();
    return Status();
  }));
}

// So that a download has several parts.
void cut_downloads(World& world, size_t most) {
  world.after = [most](const Request& request, Response& response) {
    if (request.method != "GET" || response.body.size() <= most) return;
    response.body.resize(most);
    response.failure = no_reply().failure;
  };
}

TEST(Runner, SendsTheBitsThatASimulatedDeviceComputes) {
  World world;
  world.options.device = "phone";
  const Outcome outcome = world.run();
  EXPECT_EQ(outcome.ending, Ending::kFinished);
  EXPECT_EQ(outcome.accepted, 2);
  EXPECT_FALSE(outcome.error);

  TaskRunner simulated = must(TaskRunner::create(std::make_shared<const Model>(world.model)));
  const auto weights = std::make_shared<const NamedTensors>(weights_of(world.model, world.layout));
  Update update;
  must(simulated.run({7, "phone", 1, weights, world.local}, *points(10), {}, update));
  EXPECT_EQ(world.results.find(1)->second,
            as_text(protocol::encode_update(update, world.model, world.layout)));
  EXPECT_EQ(world.bytes_served, world.program.size() + 2 * world.weights.size());
}

TEST(Runner, KilledAtAnyMomentItIsTheSameDeviceAndCountsAtMostOnce) {
  for (const bool flare : {false, true}) {
    int64_t moment = 1;
    int64_t lost = 0;
    for (bool was_killed = true; was_killed; ++moment) {
      SCOPED_TRACE(text("flare ", int{flare}, ", moment ", moment));
      World world;
      if (flare) use_flare(world);
      cut_downloads(world, 1000);
      world.local.epochs = 1;
      on_each_step(world, [&] { world.touch(); });
      world.kill_at = moment;
      was_killed = false;
      try {
        world.run();
      } catch (const Killed&) {
        was_killed = true;
      }
      world.kill_at = -1;
      ASSERT_EQ(world.run().ending, Ending::kFinished) << world.log;
      ASSERT_EQ(world.credentials.size(), 1);
      for (int64_t version = 0; version < world.rounds; ++version) {
        // Ours takes the same update again without counting it. FLARE's would count it.
        const auto [first, end] = world.results.equal_range(version);
        const std::set<std::pair<const int64_t, std::string>> distinct(first, end);
        ASSERT_LE(flare ? world.results.count(version) : distinct.size(), 1);
        lost += distinct.empty() ? 1 : 0;
      }
      for (const auto& record : world.stored)
        ASSERT_TRUE(record.first.starts_with("identity") || record.first.starts_with("last-task") ||
                    record.first == "jobs")
            << record.first;
    }
    EXPECT_GT(moment, 30);
    // Only between the last write before a result and its arrival, in each of two rounds.
    EXPECT_EQ(lost, flare ? 4 : 0);
  }
}

TEST(Runner, SendsAStoredUpdateAfterARestartWithoutTrainingAgain) {
  World world;
  world.rounds = 1;
  int steps = 0;
  on_each_step(world, [&] { ++steps; });
  world.before = [](const Request& request) {
    return request.method == "PUT" ? std::optional(no_reply()) : std::nullopt;
  };
  const Outcome offline = world.runner().run_once(world);
  EXPECT_EQ(offline.reason, "offline");
  EXPECT_GE(offline.retry_after, 100ms);
  world.before = nullptr;
  const Outcome sent = world.runner().run_once(world);
  EXPECT_EQ(sent.ending, Ending::kNotYet);
  EXPECT_EQ(sent.accepted, 1);
  EXPECT_EQ(sent.device, offline.device);
  EXPECT_EQ(steps, 6);
  EXPECT_EQ(world.runner().run_once(world).ending, Ending::kFinished);
}

TEST(Runner, SendsToFlareAgainOnlyWhatCannotHaveArrived) {
  for (const bool is_unsent : {true, false}) {
    World world;
    use_flare(world);
    world.rounds = 1;
    int attempts = 0;
    world.before = [&](const Request& request) -> std::optional<Response> {
      if (!request.path.starts_with("/result") || ++attempts > 1) return std::nullopt;
      return Response{.failure = no_reply().failure, .is_unsent = is_unsent};
    };
    world.runner().run_once(world);
    EXPECT_EQ(world.run().ending, Ending::kFinished);
    EXPECT_EQ(attempts, is_unsent ? 2 : 1);
    EXPECT_EQ(has(world.log, "would count it twice"), !is_unsent);
  }
}

TEST(Runner, ResumesADownloadAfterARestartAndKeepsTheProgram) {
  World world(builtin("pfl_cnn"));
  int ranges = 0;
  world.before = [&](const Request& request) {
    return has(request.path, "weights") && ++ranges == 3 ? std::optional(no_reply()) : std::nullopt;
  };
  world.runner().run_once(world);
  EXPECT_EQ(world.bytes_served, world.program.size() + (2 << 20));
  Runner restarted = world.runner();
  for (Action action = restarted.next(); action.kind != Action::kWork; action = restarted.next())
    restarted.deliver(world.send(*action.request, AbortSignal()));
  EXPECT_EQ(world.bytes_served, world.program.size() + world.weights.size());
}

TEST(Runner, BacksOffWithJitterAndObeysTheServersWaits) {
  const auto waits_for = [](const Response& response) {
    World world;
    world.run();
    std::vector<Milliseconds> waits;
    world.on_sleep = [&](Milliseconds span) { waits.push_back(span); };
    world.before = [&](const Request&) { return waits.size() < 14 ? std::optional(response) : std::nullopt; };
    EXPECT_EQ(world.run().ending, Ending::kFinished);
    return waits;
  };
  const std::vector<Milliseconds> away = waits_for(no_reply());
  ASSERT_EQ(away.size(), 14);
  for (size_t i = 0; i < away.size(); ++i) {
    const Milliseconds most = std::min<Milliseconds>(200ms * (1 << i), 60s);
    EXPECT_TRUE(away[i] >= most / 2 && away[i] <= most) << i;
  }
  EXPECT_NE(waits_for(no_reply()), away);
  EXPECT_GE(waits_for({429, {{"Retry-After", "90"}}})[0], 90s);
  const auto told = [](Milliseconds span) {
    return reply(protocol::encode(protocol::TaskReply(protocol::Wait{"round_full", "", span})));
  };
  for (const Milliseconds wait : waits_for(told(5s))) EXPECT_TRUE(wait >= 5s && wait <= 5500ms);
  for (const Milliseconds wait : waits_for(told(0s))) EXPECT_GE(wait, 10ms);
}

TEST(Runner, AClockThatIsSetBackDoesNotLengthenAWait) {
  World world;
  Runner runner = world.runner();
  runner.next();
  runner.deliver(no_reply());
  world.time -= 1h;
  EXPECT_LE(runner.next().wait, 200ms);
}

TEST(Runner, AbortTakesEffectWithinOneStepAndGivesTheTaskBack) {
  for (int last = 1; last <= 6; ++last) {
    World world;
    AbortSignal parent;
    world.options.abort = &parent;
    int steps = 0;
    on_each_step(world, [&] {
      if (++steps == last) parent.trigger();
    });
    Runner runner = world.runner();
    EXPECT_EQ(runner.run(world).ending, Ending::kStopped);
    EXPECT_EQ(steps, last);
    EXPECT_TRUE(runner.abort_signal().triggered());
    EXPECT_TRUE(world.results.empty());
    ASSERT_EQ(world.declinations.size(), 1);
    EXPECT_EQ(world.declinations[0].reason, "interrupted");
  }
}

TEST(Runner, TrainsOnlyWhileTheHostAllows) {
  World world;
  int steps = 0;
  on_each_step(world, [&] { world.is_idle = ++steps != 2; });
  std::vector<int64_t> requests;
  world.on_sleep = [&](Milliseconds) {
    requests.push_back(world.requests);
    world.is_idle = requests.size() >= 5;
  };
  EXPECT_EQ(world.run().accepted, 2);
  EXPECT_EQ(steps, 2 + 6 + 6);
  ASSERT_EQ(requests.size(), 5);
  EXPECT_EQ(requests.front(), requests.back());
  EXPECT_EQ(world.declinations.at(0).reason, "interrupted");
}

std::shared_ptr<Filter> filter(const std::function<void(Dxo&)>& change) {
  return std::make_shared<FilterOf>([change](Dxo& dxo, Context&) {
    change(dxo);
    return Status();
  });
}

TEST(Runner, DeclinesATaskThatItCannotDoAndSaysWhy) {
  struct Case {
    const char* reason;
    const char* saying;
    std::function<void(World&)> spoil;
  };
  const auto failing = [](auto&, Context&) -> Status { return invalid("the app broke"); };
  const std::vector<Case> cases{
      {"no_data", "is empty",
       [](World& w) { w.options.data_source = source_of(sdk::dataset_of(points(0)), nullptr); }},
      {"no_data", "is empty", [](World& w) { w.options.data_source = source_of(nullptr, nullptr); }},
      {"no_data", "10 examples do not fill one batch of 16",
       [](World& w) {
         w.local.batching = {16, true, true};
       }},
      {"memory", "ceiling is 100", [](World& w) { w.options.memory_ceiling = 100; }},
      {"memory", "ceiling is 20000", [](World& w) { w.options.memory_ceiling = 20'000; }},
      {"unsupported", "no executor for the task 'dance'", [](World& w) { w.task_name = "dance"; }},
      {"unsupported", "no component type 'Filter.Clip'",
       [](World& w) { w.config = json(R"({"out_filters": [{"type": "Filter.Clip"}]})"); }},
      {"failed", "the job's model", [](World& w) { w.program[w.program.size() / 2] ^= std::byte{1}; }},
      {"failed", "its weights lack 'linear1.weight'",
       [](World& w) {
         w.weights = write_safetensors({{"other", Tensor(DType::kFloat32, {99})}});
       }},
      {"failed", "the model is damaged",
       [](World& w) {
         w.after = [](const Request& request, Response& response) {
           if (request.method == "GET") response.body.back() ^= std::byte{1};
         };
       }},
      {"failed", "does not fit the model",
       [](World& w) {
         const auto wide = redpoll::dataset_of(Tensor(DType::kFloat32, {4, 3}), Tensor(DType::kInt64, {4}));
         w.options.data_source = source_of(std::make_shared<Streamed>(wide), nullptr);
       }},
      {"failed", "label 0.5 is not a whole number",
       [](World& w) {
         const auto half =
             redpoll::dataset_of(Tensor(DType::kFloat32, {1, 2}), Tensor::of<float>({1}, {0.5}));
         w.options.data_source = source_of(std::make_shared<Streamed>(half), nullptr);
       }},
      {"failed", "inbound filter 1: the app broke",
       [&](World& w) { w.options.in_filters = {std::make_shared<FilterOf>(failing)}; }},
      {"failed", "before_train: the app broke",
       [&](World& w) { w.options.handlers = {std::make_shared<HandlerOf>(failing)}; }},
      {"failed", "the result lacks",
       [](World& w) { w.options.out_filters = {filter([](Dxo& dxo) { dxo.weights.clear(); })}; }},
      {"failed", "of kind 'odd'",
       [](World& w) { w.options.out_filters = {filter([](Dxo& dxo) { dxo.kind = "odd"; })}; }},
  };
  for (const Case& one : cases) {
    SCOPED_TRACE(one.saying);
    World world;
    one.spoil(world);
    const Outcome outcome = world.run();
    EXPECT_EQ(outcome.ending, Ending::kFailed);
    EXPECT_TRUE(has(error_of(outcome), one.saying)) << error_of(outcome);
    EXPECT_TRUE(world.results.empty());
    ASSERT_EQ(world.declinations.size(), 1);
    EXPECT_EQ(world.declinations[0].reason, one.reason);
    // The server hears the cause only if that lies in what it sent.
    const std::set<std::string> sent = {
        "ceiling is 100",  "no executor for the task 'dance'",  "no component type 'Filter.Clip'",
        "the job's model", "its weights lack 'linear1.weight'", "the model is damaged"};
    EXPECT_EQ(has(world.declinations[0].message, one.saying), sent.contains(one.saying));
  }
}

TEST(Runner, GoesOnAfterDivergenceOrARefusalButNotWithTheSameVersion) {
  World diverging;
  diverging.options.out_filters = {filter([](Dxo& dxo) { dxo.weights[0].tensor.as<float>()[0] = NAN; })};
  const Outcome diverged = diverging.run();
  EXPECT_EQ(diverged.ending, Ending::kFinished);
  EXPECT_EQ(diverged.declined, 2);
  EXPECT_TRUE(has(error_of(diverged), "diverged"));
  EXPECT_EQ(diverging.declinations.at(0).reason, "diverged");

  for (const char* reason : {"out_of_range", "outlier"}) {
    World refusing;
    int uploads = 0;
    refusing.before = [&](const Request& request) {
      return request.method == "PUT" && ++uploads == 1 ? std::optional(refusal(422, reason)) : std::nullopt;
    };
    EXPECT_EQ(refusing.run().accepted, 1);
    EXPECT_EQ(uploads, 2);
    EXPECT_TRUE(has(refusing.log, reason));
    ASSERT_EQ(refusing.declinations.size(), 1);
    EXPECT_EQ(refusing.declinations[0].reason, "refused");
  }
}

TEST(Runner, AStopDuringACheckInGivesBackTheTaskThatItWasGiven) {
  for (const bool is_reply_lost : {true, false}) {
    World world;
    Runner runner = world.runner();
    world.after = [&](const Request& request, Response& response) {
      if (!request.path.ends_with("/check-in") || runner.abort_signal().triggered()) return;
      runner.stop();
      if (is_reply_lost) response = {.failure = Error{ErrorKind::kCancelled, "interrupted"}};
    };
    EXPECT_EQ(runner.run(world).ending, Ending::kStopped);
    ASSERT_EQ(world.declinations.size(), 1);
    EXPECT_EQ(world.declinations[0].reason, "interrupted");
    EXPECT_EQ(world.bytes_served, 0);
  }
}

TEST(Runner, AStopTriesAnAbsentServerAtMostOnceMore) {
  for (const bool is_unsent : {true, false}) {
    World world;
    Runner runner = world.runner();
    std::vector<Milliseconds> timeouts;
    world.before = [&](const Request& request) -> std::optional<Response> {
      if (!request.path.ends_with("/check-in")) return std::nullopt;
      runner.stop();
      timeouts.push_back(request.timeout);
      return Response{.failure = no_reply().failure, .is_unsent = is_unsent};
    };
    EXPECT_EQ(runner.run(world).ending, Ending::kStopped);
    EXPECT_EQ(timeouts, (is_unsent ? std::vector{0ms} : std::vector{0ms, 2000ms}));
  }
}

TEST(Runner, EndsWithAnErrorWhereNothingCanHelp) {
  const std::vector<std::pair<Response, const char*>> cases{
      {reply("<html>Sign in to the Wi-Fi</html>"), "not of the protocol"},
      {reply("{}"), "not of the protocol"},
      {reply("", 302), "HTTP 302"},
      {no_reply(), "the network is down"},
      {{.failure = invalid("a bad certificate")}, "a bad certificate"},
  };
  for (const bool flare : {false, true}) {
    for (const auto& [response, saying] : cases) {
      World world;
      if (flare) use_flare(world);
      world.options.server_timeout = 1min;
      world.before = [&, given = response](const Request&) { return given; };
      const Outcome outcome = world.run();
      EXPECT_EQ(outcome.ending, Ending::kFailed);
      EXPECT_TRUE(has(error_of(outcome), saying)) << error_of(outcome);
      EXPECT_LT(world.requests, 15);
    }
  }
  World wrong;
  wrong.options.token = "other";
  EXPECT_TRUE(has(error_of(wrong.run()), "refused this device's token"));
  EXPECT_EQ(wrong.requests, 1);

  World jobless;
  jobless.before = [](const Request&) { return refusal(404, "no_such_job"); };
  EXPECT_TRUE(has(error_of(jobless.run()), "no job 'job'"));
  EXPECT_LE(jobless.requests, 60);

  World forgetful;
  forgetful.before = [](const Request& request) {
    return request.method == "GET" ? std::optional(refusal(401, "unauthorized")) : std::nullopt;
  };
  EXPECT_EQ(forgetful.run().ending, Ending::kFailed);
}

TEST(Runner, NeverFollowsAPathThatCouldLeaveTheServer) {
  World world;
  world.after = [](const Request& request, Response& response) {
    EXPECT_TRUE(request.path.starts_with("/v1/"));
    std::string body(as_text(response.body));
    if (has(body, "/v1/jobs/id/program"))
      response.body = bytes_from(body.insert(body.find("/v1/jobs/id/program"), "@x.invalid"));
  };
  EXPECT_TRUE(has(error_of(world.run()), "is no path"));
}

TEST(Runner, ReportsAndRecoversFromDamagedState) {
  World world;
  world.rounds = 4;
  world.options.device = "phone";
  world.runner().run_once(world);
  for (const char* key : {"identity", "program"}) world.stored[key][5] ^= std::byte{1};
  const std::string outbox = key_for_job(kOutbox, "job");
  world.stored[outbox] = bytes_from("?");
  EXPECT_EQ(world.runner().run_once(world).accepted, 1);
  for (const char* key : {"identity", "program", outbox.c_str()})
    EXPECT_TRUE(has(world.log, text("'", key, "' is damaged"))) << world.log;
  EXPECT_EQ(world.credentials.size(), 1);

  world.credentials.clear();
  EXPECT_EQ(world.runner().run_once(world).device, "phone");

  world.stored.clear();
  const Outcome stranger = world.run();
  EXPECT_EQ(stranger.ending, Ending::kFailed);
  EXPECT_TRUE(has(error_of(stranger), "redpoll job reinstate"));
  EXPECT_EQ(world.credentials.size(), 1);

  world.options.device = "tablet";
  const std::shared_ptr<Storage> storage(&world, [](Storage*) {});
  EXPECT_TRUE(fails_with(Runner::create(world.options, {storage}), {"that of the device 'phone'"}));

  world.options.device = "";
  for (const char* key : {"identity", "identity-copy"}) world.stored[key][5] ^= std::byte{1};
  for (int start = 0; start < 2; ++start)
    EXPECT_TRUE(fails_with(Runner::create(world.options, {storage}), {"both copies"}));
}

TEST(Runner, AFullDiskLosesNoUpdate) {
  World world;
  Runner runner = world.runner();
  cut_downloads(world, 1000);
  world.is_disk_full = true;
  const Outcome outcome = runner.run(world);
  EXPECT_EQ(outcome.accepted, 2);
  EXPECT_TRUE(has(error_of(outcome), "the disk is full"));
}

}  // namespace
}  // namespace redpoll::sdk
