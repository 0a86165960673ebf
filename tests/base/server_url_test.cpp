#include "base/server_url.h"

#include "support/expect.h"

namespace redpoll {
namespace {

TEST(ServerUrl, PlainHttpIsForLoopbackUnlessItIsAllowed) {
  for (const char* url : {"http://127.0.0.1", "http://127.9.8.7:4321/a@b", "HTTP://LocalHost:80/",
                          "http://[::1]:1", "https://server.invalid"})
    EXPECT_TRUE(check_server_url(url, false).ok()) << url;
  for (const char* url : {"http://server.invalid", "HTTP://server.invalid", "http://127.0.0.1.server.invalid",
                          "http://127.0.0.999", "http://localhost.invalid", "http://127.0.0.1@server.invalid",
                          "http://localhost:80@server.invalid/", "http://server.invalid\\@127.0.0.1",
                          "http://server.invalid#@127.0.0.1", "http://server.invalid/127.0.0.1",
                          "http://server.invalid?://localhost", "http:///server.invalid",
                          "http://[::1].invalid", "http://4321"}) {
    EXPECT_TRUE(fails_with(check_server_url(url, false), {"https://", "--allow-plain-http"})) << url;
    EXPECT_TRUE(check_server_url(url, true).ok()) << url;
  }
  for (const char* url :
       {"", "localhost", "http://", "ftp://localhost", " http://server.invalid", "http:server.invalid"})
    EXPECT_TRUE(fails_with(check_server_url(url, true), {"must be a URL"})) << url;
}

}  // namespace
}  // namespace redpoll
