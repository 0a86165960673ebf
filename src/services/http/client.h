// A blocking HTTP client. libcurl stays behind it.
#pragma once

#include <chrono>

#include "base/tree.h"
#include "services/http/message.h"

namespace redpoll {

struct HttpRequest {
  std::string method = "GET";
  std::string path;  // and query, already encoded; it follows the server's URL
  http::Fields headers;
  ByteView body;
  uint64_t max_reply_bytes = 64 << 20;
  std::chrono::seconds stall_timeout{60};  // gives up after so long without a byte either way
  Pieces large_body;                       // in place of `body`; it is read as it is sent
  ByteSink sink;  // if set, takes the body of a reply with status 200, of any size, as it arrives
  /// If a kept connection breaks without a reply, the request is otherwise made again on a new one.
  bool is_sent_once = false;
};

struct HttpReply {
  int status = 0;
  http::Fields headers;  // names in lower case
  Bytes body;
  std::optional<Error> cut;  // set if the transfer broke off, and the body is only a beginning

  std::optional<std::string_view> header(std::string_view name) const {
    return http::find_field(headers, name);
  }
  /// Null if the body is not JSON.
  Tree json() const;
  /// Reads what `http::refusal` wrote. The kind is `kIo` if a retry may succeed, and the message is empty if
  /// the body has none.
  Error refusal() const;
};

/// Talks to one server, and keeps the connection open. It always checks certificates, and never follows a
/// redirect. One thread at a time may use it.
class HttpClient {
 public:
  struct Options {
    std::string server;               // http or https, perhaps with a path in front of ours
    std::string ca_file;              // in place of the system's authorities
    std::function<bool()> cancelled;  // asked about once a second, or more often
    bool allow_plain_http = false;    // beyond loopback
  };

  /// Refuses plain HTTP beyond loopback, unless that is allowed. It makes no connection.
  static Result<HttpClient> create(Options options);

  /// Any status is a reply. A failure before the reply's head is an error, of kind `kIo` if a retry may
  /// succeed.
  Result<HttpReply> send(const HttpRequest& request);

  /// Whether the last request failed before there was a connection, so that no server has seen it.
  bool was_unsent() const { return was_unsent_; }

  /// Without a slash at its end.
  const std::string& server() const { return options_.server; }

 private:
  explicit HttpClient(Options options) : options_(std::move(options)) {}

  Status read_url();

  Options options_;
  bool is_loopback_ = false;
  bool was_unsent_ = false;
  std::unique_ptr<void, void (*)(void*)> handle_{nullptr, nullptr};
};

}  // namespace redpoll
