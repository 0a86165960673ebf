// Fetching the published model into an app's own storage. tests/python/device/test_published.py has real
// servers.
#include <gtest/gtest.h>

#include "device/protocol/sha256.h"
#include "device/runner/fakes.h"

namespace redpoll::sdk {
namespace {

// A server whose version N has N as its first weight.
class Publisher {
 public:
  Publisher() {
    world.options.only_fetches = true;
    world.options.data_source = nullptr;
    world.before = [this](const Request& request) -> std::optional<Response> {
      if (request.path.ends_with("/base")) return Response{200, {}, base_};
      if (request.path.find("/published") == std::string::npos) return std::nullopt;
      protocol::Published answer = published_;
      if (request.path.ends_with("?have=" + answer.tag)) answer.model.reset();
      return reply(protocol::encode(answer));
    };
  }

  // Each has a base of its own.
  void publish(int64_t version, bool is_candidate = false) {
    Model& model = world.model;
    model.state[world.layout.parts[0].state_index].value.as<float>()[0] = static_cast<float>(version);
    model.state.back().value.as<float>()[0] = static_cast<float>(version);
    base_ = joined(base_pieces(model));
    const BaseId id = id_of_base({{base_}});
    world.program = protocol::encode_program(model, world.layout, id);
    world.weights = write_safetensors(weights_of(model, world.layout));
    published_ = {"id", text("tag", version), is_candidate};
    published_.model = {"id",
                        version,
                        {"/v1/jobs/id/program", std::ssize(world.program), crc32_of(world.program)},
                        {"/v1/jobs/id/weights/0", std::ssize(world.weights), crc32_of(world.weights)},
                        protocol::BaseDownload{id, "/v1/jobs/id/base"},
                        Tree::Table()};
    world.options.base_budget = id.bytes;
  }
  void withdraw() { published_ = {"id"}; }

  // By the weights of the model that a new runner has before any request; -1 if it has none.
  int64_t kept() {
    const Result<Model> model = world.runner().model();
    if (!model.ok()) return -1;
    return static_cast<int64_t>(model->state[world.layout.parts[0].state_index].value.as<float>()[0]);
  }

  World world{with_frozen_weight()};

 private:
  static Model with_frozen_weight() {
    Model model = builtin("xor");
    model.state.push_back({.name = "frozen", .trainable = false, .value = Tensor(DType::kFloat32, {64, 64})});
    return model;
  }

  protocol::Published published_{"id"};
  Bytes base_;
};

// Whether the run got to its end before the kill.
bool run_with_kill(World& world, int64_t moment) {
  world.kill_at = world.touches + moment;
  try {
    world.run();
  } catch (const Killed&) {
    return false;
  }
  world.kill_at = -1;
  return true;
}

TEST(Published, AKillAtAnyMomentLeavesAGoodModel) {
  // Which of the versions 2 and 3 is a candidate.
  for (const auto& candidates : {std::pair{false, false}, {false, true}, {true, false}, {true, true}}) {
    int64_t moment = 1;
    for (bool has_ended = false; !has_ended; ++moment) {
      Publisher one;
      one.publish(1);
      one.world.run();
      one.publish(2, candidates.first);
      one.world.run();
      one.publish(3, candidates.second);
      has_ended = run_with_kill(one.world, moment);
      // This storage tears its writes, and one candidate is written over another.
      EXPECT_GE(one.kept(), has_ended ? 3 : candidates.first && candidates.second ? 1 : 2) << moment;
      EXPECT_EQ(one.world.run().model_version, 3) << moment << one.world.log;
      EXPECT_EQ(one.kept(), 3) << moment;
      if (!candidates.second) continue;
      one.withdraw();
      one.world.run();
      EXPECT_EQ(one.kept(), candidates.first ? 1 : 2) << moment;
    }
    EXPECT_GT(moment, 20);
  }
}

TEST(Published, AWithdrawnCandidateLeavesNothingWhereNothingWasBefore) {
  Publisher one;
  one.publish(1, true);
  EXPECT_EQ(one.world.run().reason, "new");
  EXPECT_EQ(one.world.run().reason, "unchanged");
  one.withdraw();
  const Outcome outcome = one.world.run();
  EXPECT_EQ(outcome.reason, "none");
  EXPECT_EQ(outcome.model_version, -1);
  EXPECT_EQ(one.kept(), -1);
}

TEST(Published, AModelThatCannotBeKeptLeavesTheKeptOne) {
  Publisher one;
  one.publish(1);
  one.world.run();
  one.publish(2);
  one.world.is_disk_full = true;
  EXPECT_EQ(one.world.run().ending, Ending::kFailed);
  one.world.is_disk_full = false;
  --one.world.options.base_budget;
  EXPECT_NE(one.world.run().error.value().message.find("base_budget"), std::string::npos);
  ++one.world.options.base_budget;
  EXPECT_EQ(one.kept(), 1);
}

TEST(Published, WithoutANetworkAFetchEndsWithinTwoSecondsWhateverTheConditions) {
  Publisher one;
  one.publish(1);
  one.world.is_idle = false;
  one.world.run();
  one.world.before = [](const Request&) { return no_reply(); };
  const Milliseconds start = one.world.time;
  const Outcome outcome = one.world.run();
  EXPECT_EQ(outcome.ending, Ending::kFailed);
  EXPECT_EQ(outcome.model_version, 1);
  EXPECT_LT(one.world.time - start, std::chrono::seconds(2));
}

}  // namespace
}  // namespace redpoll::sdk
