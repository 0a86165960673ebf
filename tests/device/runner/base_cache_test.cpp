// Bases in an app's own storage. tests/python/server/test_bases.py has those in a folder.
#include <gtest/gtest.h>

#include "device/protocol/sha256.h"
#include "device/runner/fakes.h"

namespace redpoll::sdk {
namespace {

// It serves a detached program, and the base in parts of a third, so that a download can be interrupted.
class WorldWithBase {
 public:
  explicit WorldWithBase(float mark = 0) { serve_base(mark); }

  void serve_base(float mark) {
    std::ranges::find_if(world.model.state, &StateTensor::in_base)->value.as<float>()[0] = mark;
    base = joined(base_pieces(world.model));
    const BaseId id = id_of_base({{base}});
    world.program = protocol::encode_program(world.model, world.layout, id);
    world.version = 0;
    bytes_of_base = 0;
    world.before = [this](const Request& request) -> std::optional<Response> {
      if (!request.path.ends_with("/base")) return std::nullopt;
      const int64_t first = std::stoll(header_of(request, "Range").substr(6));
      const int64_t end = std::min(std::ssize(base), first + std::ssize(base) / 3 + 1);
      bytes_of_base += end - first;
      return Response{206, {}, Bytes(base.begin() + first, base.begin() + end)};
    };
    world.after = [id](const Request& request, Response& response) {
      if (!request.path.ends_with("/check-in") || response.status != 200) return;
      auto answer = must(protocol::decode<protocol::TaskReply>(as_text(response.body)));
      if (auto* offer = std::get_if<protocol::TaskOffer>(&answer)) offer->base = {id, "/v1/jobs/id/base"};
      response = reply(protocol::encode(answer));
    };
  }

  // The xor network, beside a frozen weight that it does not use.
  static Model model_with_base() {
    Model model = builtin("xor");
    model.state.push_back({.name = "frozen", .trainable = false, .value = Tensor(DType::kFloat32, {64, 64})});
    return model;
  }

  World world{model_with_base()};
  Bytes base;
  int64_t bytes_of_base = 0;
};

TEST(BasesInRecords, OutlastTheJobAndMakeRoomInTheOrderOfTheirUse) {
  WorldWithBase one;
  one.world.options.base_budget = 2 * std::ssize(one.base);
  std::vector<bool> was_fetched;
  for (const float mark : {1.F, 2.F, 1.F, 3.F, 1.F, 2.F}) {
    one.serve_base(mark);
    EXPECT_EQ(one.world.run().accepted, 2) << one.world.log;
    was_fetched.push_back(one.bytes_of_base > 0);
  }
  EXPECT_EQ(was_fetched, (std::vector{true, true, false, true, false, true}));
  EXPECT_EQ(std::ranges::count_if(one.world.stored,
                                  [](const auto& record) { return record.first.starts_with("base-"); }),
            6);
}

TEST(BasesInRecords, AreUsedButNotKeptAboveTheBudget) {
  WorldWithBase one;
  one.world.options.base_budget = 100;
  EXPECT_EQ(one.world.run().accepted, 2);
  EXPECT_EQ(one.bytes_of_base, std::ssize(one.base));
  for (const auto& [key, content] : one.world.stored) EXPECT_FALSE(key.starts_with("base")) << key;
}

TEST(BasesInRecords, OutlastAKillAtAnyMoment) {
  for (int64_t moment = 1;; ++moment) {
    WorldWithBase one;
    one.world.kill_at = moment;
    try {
      one.world.run();
      break;
    } catch (const Killed&) {
      ASSERT_EQ(one.world.run().ending, Ending::kFinished) << moment << one.world.log;
      ASSERT_TRUE(one.world.declinations.empty()) << moment;
      // At most the range that was on its way comes twice.
      ASSERT_LE(one.bytes_of_base, std::ssize(one.base) * 4 / 3 + 1) << moment;
    }
  }
}

TEST(BasesInRecords, AWrongOneIsDeclinedAndNotKept) {
  WorldWithBase one;
  one.base.back() = std::byte{1};
  EXPECT_EQ(one.world.run().ending, Ending::kFailed);
  EXPECT_TRUE(one.world.results.empty());
  EXPECT_EQ(one.bytes_of_base, 3 * std::ssize(one.base));
  for (const auto& [key, content] : one.world.stored) EXPECT_FALSE(key.starts_with("base-")) << key;
}

TEST(BasesInRecords, AFullDiskOrALowCeilingDeclinesWithThatReason) {
  for (const std::string reason : {"disk", "memory"}) {
    WorldWithBase one;
    Runner runner = [&] {
      if (reason == "memory") one.world.options.memory_ceiling = std::ssize(one.base) - 1;
      return one.world.runner();
    }();
    one.world.is_disk_full = reason == "disk";
    EXPECT_EQ(runner.run(one.world).ending, Ending::kFailed);
    ASSERT_EQ(one.world.declinations.size(), 1U);
    EXPECT_EQ(one.world.declinations[0].reason, reason);
    EXPECT_EQ(one.bytes_of_base, 0);
  }
}

}  // namespace
}  // namespace redpoll::sdk
