#include "services/http/url.h"
#include "services/common/percent_encoding.h"

#include "base/random.h"
#include "support/expect.h"

namespace redpoll::http {
namespace {

using Path = std::vector<std::string>;

Request request_for(std::string_view target) {
  Request request;
  must(read_target(target, request));
  return request;
}

TEST(Url, DecodesSegmentsAndArguments) {
  const Request request = request_for("//v1/a%2Fb+c//?x=1+2%2B3&=lost&flag&&y=a=b&");
  EXPECT_EQ(request.path, (Path{"v1", "a/b+c"}));
  EXPECT_EQ(request.query, (Fields{{"x", "1 2+3"}, {"flag", ""}, {"y", "a=b"}}));
}

TEST(Url, LeavesDotSegmentsAlone) { EXPECT_EQ(request_for("/./a/../b").path, (Path{".", "a", "..", "b"})); }

TEST(Url, TakesCharactersThatShouldHaveBeenEscaped) {
  const Request request = request_for("/caf\xC3\xA9[1]#2?job={\"a\"|b}#3?&\\=^");
  EXPECT_EQ(request.path, Path{"caf\xC3\xA9[1]#2"});
  EXPECT_EQ(request.query, (Fields{{"job", "{\"a\"|b}#3?"}, {"\\", "^"}}));
}

TEST(Url, TakesAWholeUrlFromAProxy) {
  EXPECT_EQ(request_for("https://host:1/a/b?c=d").path, (Path{"a", "b"}));
  EXPECT_EQ(request_for("http://host?c=/d").query, (Fields{{"c", "/d"}}));
  EXPECT_EQ(request_for("http://host").path, Path{});
}

TEST(Url, RefusesABadTarget) {
  Request request;
  EXPECT_TRUE(fails_with(read_target("a/b", request), {"must start with /"}));
  EXPECT_TRUE(fails_with(read_target("/%zz", request), {"bad % escape"}));
  EXPECT_TRUE(fails_with(read_target("/a?b=%4", request), {"bad % escape"}));
  EXPECT_TRUE(fails_with(read_target("/a?b=%00", request), {"zero byte"}));
}

TEST(Url, ReadsAQueryThatNobodyEscaped) {
  EXPECT_EQ(read_lenient_query("battery=80%&model=Pixel 8+Pro&id=a#1%2C%%4"),
            (Fields{{"battery", "80%"}, {"model", "Pixel 8 Pro"}, {"id", "a#1,%%4"}}));
  EXPECT_EQ(decode_leniently("a&b=%41%"), "a&b=A%");
}

TEST(Url, AnyTextSurvivesEncoding) {
  Random random{RandomKey(1)};
  for (int draw = 0; draw < 1000; ++draw) {
    std::string plain(1 + random.below(8), 0);
    for (char& character : plain) character = static_cast<char>(1 + random.below(255));
    const Request request = request_for(text("/", url_encoded(plain), "?a=", url_encoded(plain)));
    ASSERT_EQ(request.path, Path{plain});
    ASSERT_EQ(request.argument("a"), plain);
  }
}

}  // namespace
}  // namespace redpoll::http
