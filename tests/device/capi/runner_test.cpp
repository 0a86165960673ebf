// The runner through the C interface, against a server in memory.
#include <cmath>
#include <thread>

#include "device/capi/phone.h"

namespace app {
namespace {

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

TEST(Runner, TakesATaskThroughEveryComponentAndReleasesThemAll) {
  Phone phone;
  must(phone.start());
  must(phone.run());
  const redpoll_outcome* outcome = redpoll_runner_outcome(phone.runner);
  EXPECT_EQ(outcome->ending, REDPOLL_FINISHED);
  EXPECT_STREQ(outcome->reason, "finished");
  EXPECT_EQ(outcome->accepted, 1);
  EXPECT_TRUE(has(outcome->device, "abababab"));
  EXPECT_EQ(phone.events, "before_train job loss_generated after_train+result ");
  EXPECT_TRUE(has(phone.log, "joined"));

  Tensors update;
  must(redpoll_tensors_from_bytes(phone.server.result.data(), phone.server.result.size(), update.out()));
  EXPECT_EQ(floats_of(update, "linear1.weight")[0], 0.25);
  EXPECT_NE(floats_of(update, "linear2.bias")[0], 0);
  EXPECT_TRUE(has(phone.server.result, R"("examples":"77")"));

  EXPECT_GT(phone.users, 0);
  must(phone.start());
  must(phone.run());
  EXPECT_EQ(phone.server.enrolments.size(), 1) << "the second runner should find its identity in storage";
  phone.runner.reset();
  EXPECT_EQ(phone.users, 0);
}

TEST(Runner, AsksForAFreshTokenAsWorkOfItsOwn) {
  int asked = 0;
  const auto fresh_token = [](void* user, redpoll_bytes* token) {
    return ++*static_cast<int*>(user) == 1 ? redpoll_bytes_append(token, "a.b.c", 5)
                                           : redpoll_fail(REDPOLL_IO, "twice");
  };
  const Dataset data = xor_arrays();
  redpoll_runner_options options{.struct_size = sizeof options,
                                 .job = "job",
                                 .token = "too",
                                 .training = data,
                                 .fresh_token = fresh_token,
                                 .token_user = &asked};
  Runner runner;
  EXPECT_TRUE(fails(redpoll_runner_create(&options, runner.out()), REDPOLL_INVALID, "not both"));
  options.token = nullptr;
  must(redpoll_runner_create(&options, runner.out()));
  const redpoll_action* action = nullptr;
  must(redpoll_runner_next(runner, &action));
  ASSERT_STREQ(action->task, "@token");
  must(redpoll_runner_work(runner));
  must(redpoll_runner_next(runner, &action));
  ASSERT_EQ(action->kind, REDPOLL_ACTION_REQUEST);
  EXPECT_STREQ(action->request->headers[action->request->header_count - 1].value, "Bearer a.b.c");
  EXPECT_EQ(asked, 1);
}

TEST(Runner, ScoresHeldOutArrays) {
  FakeServer server;
  server.task = "evaluate";
  const Dataset data = xor_arrays();
  const redpoll_runner_options options{
      .struct_size = sizeof options, .job = "job", .training = data, .held_out = data};
  Runner runner;
  must(redpoll_runner_create(&options, runner.out()));
  const redpoll_transport transport = server.transport();
  must(redpoll_runner_run_once(runner, &transport));
  EXPECT_TRUE(has(server.result, R"("examples":4)")) << server.result;
  EXPECT_EQ(redpoll_runner_outcome(runner)->ending, REDPOLL_NOT_YET);
  must(redpoll_runner_run_once(runner, &transport));
  EXPECT_EQ(redpoll_runner_outcome(runner)->ending, REDPOLL_FINISHED);
}

TEST(Runner, WithoutBlockingResumesCutDownloadsAndGivesTheSameUpdate) {
  Phone blocking, phone;
  must(blocking.start());
  must(blocking.run());
  phone.server.cuts_downloads = true;
  must(phone.start());
  EXPECT_TRUE(
      fails(redpoll_runner_deliver(phone.runner, REDPOLL_OK, nullptr), REDPOLL_INVALID, "no request"));
  EXPECT_TRUE(fails(redpoll_runner_work(phone.runner), REDPOLL_INVALID, "no work"));
  for (int iteration = 0; iteration < 1000; ++iteration) {
    const redpoll_action* action = nullptr;
    must(redpoll_runner_next(phone.runner, &action));
    if (action->kind == REDPOLL_ACTION_END) break;
    if (action->kind == REDPOLL_ACTION_WAIT) phone.now += action->wait_ms;
    if (action->kind == REDPOLL_ACTION_WORK) must(redpoll_runner_work(phone.runner));
    if (action->kind != REDPOLL_ACTION_REQUEST) continue;
    const redpoll_status sent = phone.server.answer(action->request, action->response);
    must(redpoll_runner_next(phone.runner, &action));  // which must not lose the reply
    must(redpoll_runner_deliver(phone.runner, sent, "cut"));
  }
  EXPECT_EQ(redpoll_runner_outcome(phone.runner)->ending, REDPOLL_FINISHED);
  EXPECT_EQ(phone.server.result, blocking.server.result);
}

TEST(Runner, WaitsForTheHostsConditions) {
  Phone phone;
  phone.is_charging = false;
  must(phone.start());
  const redpoll_transport transport = phone.server.transport();
  must(redpoll_runner_run_once(phone.runner, &transport));
  EXPECT_STREQ(redpoll_runner_outcome(phone.runner)->reason, "conditions");
  EXPECT_GT(redpoll_runner_outcome(phone.runner)->retry_after_ms, 0);
  EXPECT_TRUE(phone.server.enrolments.empty());
}

TEST(Runner, DeclinesATaskPastItsMemoryCeiling) {
  Phone phone;
  phone.options.memory_ceiling = 100;
  must(phone.start());
  EXPECT_NE(phone.run(), REDPOLL_OK);
  EXPECT_TRUE(has(phone.server.declination, R"("reason":"memory")"));
}

TEST(Runner, TakesAnOptionByNameInPlaceOfItsMember) {
  Phone phone;
  phone.options.memory_ceiling = REDPOLL_NO_LIMIT;
  phone.options.json = R"({"memory_ceiling": 100})";
  must(phone.start());
  EXPECT_NE(phone.run(), REDPOLL_OK);
  EXPECT_TRUE(has(phone.server.declination, R"("reason":"memory")"));
}

TEST(Runner, ReadsTheSmallerOptionsOfTheFirstRelease) {
  const Dataset data = xor_arrays();
  redpoll_runner_options options{.struct_size = offsetof(redpoll_runner_options, json),
                                 .job = "job",
                                 .training = data,
                                 .json = "past the end"};
  Runner runner;
  EXPECT_EQ(redpoll_runner_create(&options, runner.out()), REDPOLL_OK);
  options.max_clip_norm = -1;  // its last member
  EXPECT_TRUE(fails(redpoll_runner_create(&options, runner.out()), REDPOLL_INVALID, "max_clip_norm"));
}

TEST(Runner, NextOnceEndsWhereItWouldWait) {
  Phone phone;
  must(phone.start());
  const redpoll_action* action = nullptr;
  must(redpoll_runner_next_once(phone.runner, &action));
  ASSERT_EQ(action->kind, REDPOLL_ACTION_REQUEST);
  must(redpoll_runner_deliver(phone.runner, REDPOLL_IO, "no network"));
  must(redpoll_runner_next_once(phone.runner, &action));
  EXPECT_EQ(action->kind, REDPOLL_ACTION_END);
  EXPECT_EQ(redpoll_runner_outcome(phone.runner)->ending, REDPOLL_NOT_YET);
  EXPECT_GE(redpoll_runner_outcome(phone.runner)->retry_after_ms, 50);
  must(phone.run());
  EXPECT_EQ(redpoll_runner_outcome(phone.runner)->accepted, 1);
  EXPECT_EQ(redpoll_runner_outcome(phone.runner)->retry_after_ms, 0);
}

TEST(Runner, AReplyIsBounded) {
  Phone phone;
  must(phone.start());
  const redpoll_action* action = nullptr;
  must(redpoll_runner_next(phone.runner, &action));
  const std::string whole(action->request->max_reply_bytes, ' ');
  must(redpoll_response_append(action->response, whole.data(), whole.size()));
  EXPECT_TRUE(fails(redpoll_response_append(action->response, " ", 1), REDPOLL_IO, "more than"));
}

TEST(Runner, IsStoppedFromAnotherThreadAndRefusesAnyOtherCallMeanwhile) {
  Phone phone;
  phone.hook = [&](const std::string& callback) {
    if (callback != "next_batch") return REDPOLL_OK;
    std::thread([&] {
      EXPECT_TRUE(fails(phone.run(), REDPOLL_INVALID, "in use"));
      redpoll_runner_stop(phone.runner);
    }).join();
    return REDPOLL_OK;
  };
  must(phone.start());
  EXPECT_EQ(phone.run(), REDPOLL_CANCELLED);
  EXPECT_EQ(redpoll_runner_outcome(phone.runner)->ending, REDPOLL_STOPPED);
  EXPECT_TRUE(has(phone.server.declination, "interrupted"));
  EXPECT_EQ(phone.server.result, "");
}

TEST(Runner, RefusesUnsoundOptions) {
  const Dataset data = xor_arrays();
  const Component plain = component_of({});
  const redpoll_host half{.struct_size = sizeof half, .remove = [](void*, const char*) { return 0; }};
  const std::pair<redpoll_runner_options, const char*> cases[] = {
      {{.training = data}, "options.job"},
      {{.job = "job"}, "training set"},
      {{.job = "job", .info_count = 1, .training = data}, "options.info is null"},
      {{.job = "job", .training = data, .host = &half}, "read, write and remove"},
      {{.job = "job", .training = data, .in_filters = plain.list()}, "in_filters[0]: expected a filter"},
      {{.job = "job", .training = data, .failure_limit = -2}, "failure_limit"},
      {{.job = "job", .training = data, .job_timeout_ms = -2}, "job_timeout"},
      {{.job = "job", .training = data, .unmasker_key = ""}, "unmasker_key"},
      {{.job = "job", .training = data, .max_clip_norm = NAN}, "max_clip_norm"},
      {{.job = "job", .training = data, .json = R"({"max_clip_nrom": 1})"}, "did you mean 'max_clip_norm'"},
      {{.job = "job", .training = data, .json = R"({"max_clip_norm": "1"})"}, "must be a number"},
      {{.job = "job", .training = data, .json = R"({"max_clip_norm": 0})"}, "above 0"},
      {{.job = "job", .training = data, .json = R"({"max_clip_norm": null})"},
       "max_clip_norm cannot be null"},
      {{.job = "job", .training = data, .json = R"({"unmasker_key": null})"}, "unmasker_key cannot be null"},
      {{.job = "job", .training = data, .json = R"({"min_threshold": null})"},
       "min_threshold cannot be null"},
      {{.job = "job", .training = data, .json = R"({"info": {"os": 17}})"}, "text for 'os'"},
      {{.job = "job", .training = data, .json = "[]"}, "must be a table"},
      {{.job = "job", .training = data, .json = "{"}, "json"}};
  for (auto [options, part] : cases) {
    options.struct_size = sizeof options;
    Runner runner;
    EXPECT_TRUE(fails(redpoll_runner_create(&options, runner.out()), REDPOLL_INVALID, part));
  }
}

class FailingCallback : public testing::TestWithParam<std::string> {};

TEST_P(FailingCallback, GivesAnErrorThatTheAppCanRead) {
  const std::pair<std::function<redpoll_status()>, const char*> ways[] = {
      {[] { return redpoll_fail(REDPOLL_IO, "the disk is on fire"); }, "the disk is on fire"},
      {[] { return -42; }, "returned -42"},
      {[]() -> redpoll_status { throw std::logic_error("a slip"); }, "a slip"}};
  const std::string& name = GetParam();
  for (const auto& way : ways) {
    Phone phone;
    phone.hook = [&](const std::string& callback) { return callback == name ? way.first() : REDPOLL_OK; };
    const redpoll_status started = phone.start();
    const redpoll_status status = started == REDPOLL_OK ? phone.run() : started;
    if (name == "remove") {  // the job can do without it
      EXPECT_EQ(status, REDPOLL_OK);
      EXPECT_TRUE(has(redpoll_runner_outcome(phone.runner)->message, way.second));
    } else {
      EXPECT_NE(status, REDPOLL_OK);
      EXPECT_TRUE(has(redpoll_last_error(), way.second)) << redpoll_last_error();
      EXPECT_EQ(phone.server.result, "");
      EXPECT_EQ(phone.server.declination.empty(), started != REDPOLL_OK || name == "transport");
    }
    EXPECT_LT(phone.calls[name], 20) << "it should not be called in a busy loop";
    phone.runner.reset();
    EXPECT_EQ(phone.users, 0);
  }
}

INSTANTIATE_TEST_SUITE_P(Each, FailingCallback,
                         testing::Values("transport", "read", "write", "remove", "entropy", "get_dataset",
                                         "size", "reset", "next_batch", "factory", "transform", "in_filter",
                                         "out_filter", "executor", "handler"),
                         [](const auto& each) { return each.param; });

}  // namespace
}  // namespace app
