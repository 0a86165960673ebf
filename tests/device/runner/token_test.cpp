// Tokens that expire, against a server in memory.
#include "device/runner/fakes.h"

namespace redpoll::sdk {
namespace {

using namespace std::chrono_literals;

bool says(const Outcome& outcome, std::string_view part) {
  return outcome.error && outcome.error->message.find(part) != std::string::npos;
}

bool is_enrolment(const Request& request) { return request.path.ends_with("/enrol"); }

void use_callback(World& world, std::function<Result<std::string>()> callback) {
  world.options.token.clear();
  world.options.fresh_token = std::move(callback);
}

TEST(FreshToken, ExpiryAtAnyRequestCostsNoByteAndNoUpdate) {
  World plain;
  plain.options.device = "phone";
  plain.run();
  // A token lasts for so many requests, of which a download takes many.
  for (int64_t lifetime = 2; lifetime < 12; ++lifetime) {
    World world;
    world.options.device = "phone";
    int64_t left = 0;
    use_callback(world, [] { return std::string("token\n"); });
    world.before = [&](const Request& request) {
      left = is_enrolment(request) ? lifetime : left - 1;
      return left < 0 ? std::optional(refusal(401, "unauthorized")) : std::nullopt;
    };
    int64_t received = 0;
    world.after = [&](const Request& request, Response& response) {
      if (request.method != "GET" || response.status == 401) return;
      if (response.body.size() > 100) {
        response.body.resize(100);
        response.failure = no_reply().failure;
      }
      received += std::ssize(response.body);
    };
    EXPECT_EQ(world.run().accepted, 2) << world.log;
    EXPECT_EQ(world.results, plain.results);
    EXPECT_EQ(received, plain.bytes_served);
  }
}

TEST(FreshToken, OneThatStaysBadEndsTheRunWithTheReasonAndKeepsTheUpdate) {
  World world;
  int64_t asked = 0;
  use_callback(world, [&] { return std::string(++asked == 1 ? "token" : "an.expired.jwt"); });
  world.before = [](const Request& request) {
    return request.method == "PUT" ? std::optional(refusal(401, "unauthorized")) : std::nullopt;
  };
  const Milliseconds start = world.time;
  const Outcome outcome = world.run();
  EXPECT_EQ(outcome.ending, Ending::kFailed);
  EXPECT_TRUE(says(outcome, "refused this device's token") && says(outcome, "as the fake says"));
  EXPECT_EQ(asked, 8);
  EXPECT_GT(world.time - start, 12s);
  EXPECT_LT(world.time - start, 26s);

  world.before = nullptr;
  EXPECT_EQ(world.runner().run_once(world).accepted, 1);
  EXPECT_EQ(asked, 8);
}

TEST(FreshToken, AnAppThatIsOfflineIsWaitedForAndOneThatFailsIsNot) {
  for (const ErrorKind kind : {ErrorKind::kIo, ErrorKind::kInvalid}) {
    World world;
    int64_t asked = 0;
    use_callback(world, [&]() -> Result<std::string> {
      if (++asked < 30) return Error{kind, "no provider"};
      return std::string("token");
    });
    const Outcome outcome = world.run();
    EXPECT_EQ(outcome.ending, kind == ErrorKind::kIo ? Ending::kFinished : Ending::kFailed);
    EXPECT_TRUE(says(outcome, "the app gave no token: no provider"));
  }
}

TEST(FreshToken, AScheduledRunOrAWrongEnrolmentTokenEndsAtTheFirstRefusal) {
  World scheduled, wrong, injected;
  use_callback(scheduled, [] { return std::string("an.expired.jwt"); });
  use_callback(wrong, [] { return std::string("wrong"); });
  use_callback(injected, [] { return std::string("a\r\nHeader: b"); });
  EXPECT_EQ(scheduled.runner().run_once(scheduled).ending, Ending::kFailed);
  EXPECT_EQ(wrong.run().ending, Ending::kFailed);
  EXPECT_TRUE(says(injected.run(), "a character that no token has"));
  EXPECT_EQ(std::tuple(scheduled.requests, wrong.requests, injected.requests), std::tuple(1, 1, 0));
}

TEST(FreshToken, AnUpdateForAJobWhoseNameAnotherHasTakenIsDropped) {
  World world;
  world.job_id = "earlier";
  world.before = [&](const Request& request) -> std::optional<Response> {
    if (!request.path.starts_with("/v1/jobs/earlier/tasks/")) return std::nullopt;
    world.job_id = "id";
    return refusal(401, "unauthorized");
  };
  const Outcome outcome = world.run();
  EXPECT_EQ(outcome.ending, Ending::kFinished);
  EXPECT_EQ(std::pair(outcome.tasks, outcome.accepted), std::pair(int64_t{3}, int64_t{2}));
}

}  // namespace
}  // namespace redpoll::sdk
