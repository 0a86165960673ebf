#include "services/http/client.h"

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <thread>

#include "services/common/percent_encoding.h"
#include "support/expect.h"

namespace redpoll {
namespace {

constexpr const char* kFine = "HTTP/1.1 200 OK\r\nETag: \"7\"\r\nContent-Length: 5\r\n\r\nhello";

// Takes one connection on loopback, and gives each request the next reply. An empty one is a silence that
// lasts until the client leaves. Requests must end in a blank line, with or without a body.
class ScriptedServer {
 public:
  explicit ScriptedServer(std::vector<std::string> replies) : listener_(socket(AF_INET, SOCK_STREAM, 0)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof address;
    auto* any = reinterpret_cast<sockaddr*>(&address);
    RP_CHECK(bind(listener_, any, size) == 0 && listen(listener_, 1) == 0);
    RP_CHECK(getsockname(listener_, any, &size) == 0);
    url_ = text("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread([this, replies = std::move(replies)] { serve(replies); });
  }
  ScriptedServer(const ScriptedServer&) = delete;
  ScriptedServer& operator=(const ScriptedServer&) = delete;
  ~ScriptedServer() {
    shutdown(listener_, SHUT_RDWR);
    if (thread_.joinable()) thread_.join();
    close(listener_);
  }

  const std::string& url() const { return url_; }
  bool was_asked() const { return was_asked_; }
  const std::vector<std::string>& requests() {
    if (thread_.joinable()) thread_.join();
    return requests_;
  }

 private:
  static std::string next_request(int connection) {
    std::string request;
    for (char character = 0; !request.ends_with("\r\n\r\n") && read(connection, &character, 1) == 1;)
      request += character;
    return request;
  }

  void serve(const std::vector<std::string>& replies) {
    const int connection = accept(listener_, nullptr, nullptr);
    if (connection < 0) return;
    for (const std::string& reply : replies) {
      requests_.push_back(next_request(connection));
      if (requests_.back().find("Content-Length") != std::string::npos)
        requests_.back() += next_request(connection);
      was_asked_ = true;
      send(connection, reply.data(), reply.size(), MSG_NOSIGNAL);
      if (reply.empty()) next_request(connection);
    }
    close(connection);
  }

  int listener_;
  std::string url_;
  std::vector<std::string> requests_;
  std::atomic<bool> was_asked_ = false;
  std::thread thread_;
};

TEST(HttpClient, KeepsItsConnectionAndNothingElse) {
  ScriptedServer server({kFine, kFine});
  HttpClient client = must(HttpClient::create({.server = server.url() + "/base/"}));
  const std::string body("a\0b\r\n\r\n", 7);
  must(client.send({"PUT", "/" + url_encoded("a/b ?"), {{"Authorization", "secret"}}, bytes_of(body)}));
  const HttpReply reply = must(client.send({.path = "/..", .stall_timeout = std::chrono::seconds(5)}));
  EXPECT_EQ(as_text(reply.body), "hello");
  EXPECT_EQ(reply.header("etag"), "\"7\"");
  EXPECT_FALSE(reply.cut);
  EXPECT_TRUE(server.requests()[0].starts_with("PUT /base/a%2Fb%20%3F HTTP/1.1"));
  EXPECT_TRUE(server.requests()[0].ends_with(body));
  EXPECT_TRUE(server.requests()[1].starts_with("GET /base/.. HTTP/1.1"));
  EXPECT_EQ(server.requests()[1].find("secret"), std::string::npos);
}

TEST(HttpClient, KeepsTheStartOfABodyThatIsCut) {
  const ScriptedServer server({"HTTP/1.1 200 OK\r\nETag: \"7\"\r\nContent-Length: 9\r\n\r\nhalf"});
  const HttpReply reply = must(must(HttpClient::create({.server = server.url()})).send({.path = "/"}));
  EXPECT_EQ(as_text(reply.body), "half");
  EXPECT_EQ(reply.header("etag"), "\"7\"");
  EXPECT_TRUE(reply.cut);
}

TEST(HttpClient, RefusesALargeReplyAndAForgedHeader) {
  const ScriptedServer server({kFine, kFine});
  HttpClient client = must(HttpClient::create({.server = server.url()}));
  EXPECT_TRUE(fails_with(client.send({.path = "/", .headers = {{"A", "b\r\nC: d"}}}), {"control character"}));
  EXPECT_TRUE(client.send({.path = "/", .max_reply_bytes = 5}).ok());
  EXPECT_TRUE(fails_with(client.send({.path = "/", .max_reply_bytes = 4}), {"limit is 4 bytes"}));
}

TEST(HttpClient, GivesUpOnSilence) {
  const ScriptedServer server({""});
  HttpClient client = must(HttpClient::create({.server = server.url()}));
  EXPECT_EQ(client.send({.path = "/", .stall_timeout = std::chrono::seconds(1)}).error().kind,
            ErrorKind::kIo);
}

TEST(HttpClient, CanBeCancelled) {
  const ScriptedServer server({""});
  HttpClient client =
      must(HttpClient::create({.server = server.url(), .cancelled = [&] { return server.was_asked(); }}));
  EXPECT_EQ(client.send({.path = "/"}).error().kind, ErrorKind::kCancelled);
}

// Making a client connects to nothing.
TEST(HttpClient, RefusesPlainHttpBeyondLoopbackUnlessItIsAllowed) {
  for (const auto& [url, exposed] :
       {std::pair{"http://127.0.0.1:1", false}, std::pair{"http://[::1]", false},
        std::pair{"https://server.invalid", false}, std::pair{"HTTP://127.0.0.1.invalid", true}}) {
    EXPECT_EQ(HttpClient::create({.server = url}).ok(), !exposed) << url;
    EXPECT_TRUE(HttpClient::create({.server = url, .allow_plain_http = true}).ok()) << url;
  }
}

}  // namespace
}  // namespace redpoll
