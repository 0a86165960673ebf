#include "services/http/body.h"

#include "base/scratch_folder.h"
#include "support/expect.h"

namespace redpoll::http {
namespace {

class Spooling : public testing::Test {
 protected:
  Body body_of(uint64_t expected) { return {*memory_, spool_, expected}; }

 private:
  ScratchFolder folder_;
  std::shared_ptr<BodyMemory> memory_ = std::make_shared<BodyMemory>(0);
  std::shared_ptr<Spool> spool_ = std::make_shared<Spool>(folder_ / ".", 25'000);
};

TEST_F(Spooling, ABodyKeepsItsRoomUntilItsBytesAreDropped) {
  SharedBytes kept;
  {
    Body body = body_of(15'000);
    must(body.reserve());
    EXPECT_TRUE(fails_with(body_of(15'000).reserve(), {"limited to 25000 bytes"}));
    must(body.append(Bytes(15'000)));
    kept = must(body.finish());
  }
  EXPECT_FALSE(body_of(10'001).reserve().ok());
  EXPECT_TRUE(body_of(10'000).reserve().ok());
  kept = {};
  EXPECT_TRUE(body_of(25'000).reserve().ok());
}

TEST_F(Spooling, ABodyOfUnknownSizeIsStoppedAtTheLimit) {
  Body other = body_of(15'000);
  must(other.reserve());
  Body growing = body_of(100);
  must(growing.append(Bytes(10'000)));
  EXPECT_TRUE(fails_with(growing.append(Bytes(1)), {"limited to"}));
}

TEST_F(Spooling, ALoneBodyMayPassTheLimitAndMessagesStillGetThrough) {
  Body large = body_of(30'000);
  EXPECT_TRUE(large.reserve().ok());
  EXPECT_TRUE(body_of(100).reserve().ok());
}

}  // namespace
}  // namespace redpoll::http
