#include "device/protocol/part_cipher.h"
#include "device/runner/fakes.h"

namespace redpoll::sdk {
namespace {

// Carries results to the world's server, which by itself takes no parts.
class UploadPath : public testing::Test {
 protected:
  UploadPath() {
    world_.rounds = 1;
    Examples examples{"zeros", {{Tensor(DType::kFloat32, {4, 1, 28, 28})}}, {{Tensor(DType::kInt64, {4})}}};
    world_.options.data_source = source_of(dataset_of(must(dataset_in_memory(std::move(examples)))), nullptr);
    world_.local.epochs = 1;
    world_.before = [this](const Request& request) -> std::optional<Response> {
      if (request.method == "PUT") ++puts_;
      if (std::ssize(request.body) > limit_) return reply("<html>too large</html>", 413);
      if (request.method == "PUT" && is_cut(std::ssize(request.body))) return no_reply();
      const bool is_part = takes_parts_ && request.path.find("/parts/") != std::string::npos;
      return is_part ? take_part(request) : std::nullopt;
    };
  }

  bool is_cut(int64_t bytes) {
    sent_ += bytes;
    passed_ += bytes;
    if (passed_ < cut_every_) return false;
    passed_ = 0;
    return true;
  }

  std::optional<Response> take_part(const Request& request) {
    if (request.method == "PUT" && request.path.ends_with(text("&offset=", kept_.size())))
      append_bytes(kept_, request.body.first(std::min(request.body.size(), most_kept_)));
    if (request.method == "POST" && loses_parts_) kept_.clear();
    if (request.method != "POST" || loses_parts_)
      return reply(text(R"({"received":)", kept_.size(), "}"), 202);
    const Tree secret = json(as_text(request.body));
    protocol::apply_part_cipher(kept_, 0, must(key_from_hex(secret.optional_string("key"))));
    EXPECT_EQ(crc32_of(kept_), *secret.find_as<int64_t>("crc32"));
    EXPECT_TRUE(read_safetensors(kept_).ok());
    return std::nullopt;
  }

  std::string declined() const { return world_.declinations.empty() ? "" : world_.declinations.at(0).reason; }

  World world_{builtin("mlp")};  // whose update has 800 kB
  bool takes_parts_ = true;
  bool loses_parts_ = false;
  int64_t limit_ = 1 << 20;
  int64_t cut_every_ = 1 << 30;
  size_t most_kept_ = 1 << 30;  // of a part
  int64_t puts_ = 0;
  int64_t sent_ = 0;
  int64_t passed_ = 0;
  Bytes kept_;
};

TEST_F(UploadPath, AnUpdateThatPassesTheUsualLimitIsOneRequest) {
  EXPECT_EQ(world_.run().accepted, 1);
  EXPECT_EQ(puts_, 1);
  EXPECT_TRUE(kept_.empty());
}

TEST_F(UploadPath, PartsShrinkToTheLinkWithinOneWake) {
  cut_every_ = 50'000;
  EXPECT_EQ(world_.runner().run_once(world_).accepted, 1) << world_.log;
  EXPECT_LT(sent_, 3 * std::ssize(kept_));
}

TEST_F(UploadPath, PartsGoOnFromWhereverTheServerSays) {
  limit_ = 100'000;
  most_kept_ = 33'333;
  EXPECT_EQ(world_.run().accepted, 1) << world_.log;
  EXPECT_GT(puts_, 24);
}

TEST_F(UploadPath, PartsThatAreLostAgainAndAgainAreGivenUp) {
  limit_ = 500'000;
  loses_parts_ = true;
  EXPECT_EQ(world_.run().ending, Ending::kFinished) << world_.log;
  EXPECT_EQ(declined(), "cut_off");
  EXPECT_LT(sent_, 4'000'000);
}

TEST_F(UploadPath, ALimitThatNothingPassesDeclinesTheTaskAlsoAfterARestart) {
  takes_parts_ = false;
  cut_every_ = 1;
  EXPECT_EQ(world_.runner().run_once(world_).reason, "offline");
  limit_ = 500'000;
  EXPECT_EQ(world_.run().ending, Ending::kFinished) << world_.log;
  EXPECT_EQ(declined(), "too_large");
  EXPECT_EQ(puts_, 2);
  for (const auto& [key, content] : world_.stored) EXPECT_FALSE(key.starts_with("outbox"));
}

TEST_F(UploadPath, WithoutPartsTheDevicesClockEndsAnUploadThatIsAlwaysCut) {
  takes_parts_ = false;
  cut_every_ = 1;
  world_.runner().run_once(world_);
  EXPECT_EQ(declined(), "");
  world_.time += std::chrono::minutes(11);
  EXPECT_EQ(world_.run().ending, Ending::kFinished) << world_.log;
  EXPECT_EQ(declined(), "cut_off");
  EXPECT_EQ(puts_, 2);
}

TEST_F(UploadPath, AnOutageLongerThanTheDeadlineLosesNoResult) {
  const auto usual = std::exchange(world_.before, nullptr);
  takes_parts_ = false;
  const Milliseconds back_at = world_.time + std::chrono::hours(1);
  world_.before = [&](const Request& request) {
    const bool is_down = request.path.find("/tasks/") != std::string::npos && world_.time < back_at;
    return is_down ? no_reply() : usual(request);
  };
  EXPECT_EQ(world_.run().accepted, 1) << world_.log;
  EXPECT_EQ(puts_, 1);
}

}  // namespace
}  // namespace redpoll::sdk
