// HTTP requests and responses as plain data, apart from the library that carries them.
#pragma once

#include <charconv>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/pieces.h"
#include "base/result.h"

namespace redpoll::http {

/// Headers, or the arguments of a query, as names and values in their order.
using Fields = std::vector<std::pair<std::string, std::string>>;

/// The value of the first field with this name.
std::optional<std::string_view> find_field(const Fields& fields, std::string_view name);
/// Appends a header that was received, with its name in lower case.
void add_header(Fields& headers, std::string_view name, std::string_view value);

/// The number in a header, a path's segment or an argument; nothing unless all of it is a number that fits.
template <class Integer = int64_t>
std::optional<Integer> parse_integer(std::string_view digits) {
  Integer number = 0;
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), number);
  if (failure != std::errc() || end != digits.data() + digits.size()) return std::nullopt;
  return number;
}

SharedBytes share(Bytes bytes);
SharedBytes share(std::string content);

/// So many bytes after a request's body may be read, though they mean nothing; simdjson needs that.
constexpr size_t kBodyPadding = 64;

struct Request {
  std::string method;             // HEAD comes as GET
  std::vector<std::string> path;  // its segments, each percent-decoded
  Fields query;                   // decoded
  Fields headers;                 // names in lower case
  std::string peer;               // the client's address, also behind a trusted proxy
  SharedBytes body;
  std::chrono::steady_clock::time_point began = std::chrono::steady_clock::now();  // when its head had come

  std::optional<std::string_view> header(std::string_view name) const { return find_field(headers, name); }
  std::optional<std::string_view> argument(std::string_view name) const { return find_field(query, name); }
};

struct Response {
  int status = 200;
  std::string content_type = "application/json";
  Fields headers;
  std::vector<SharedBytes> body;  // sent one after another, without a copy
  /// In quotes. A response that has one is cut to the request's Range, and obeys If-Range and If-None-Match.
  std::string etag;
};

Response json_response(std::string json, int status = 200);

/// Its body is `{"error": {"reason": ..., "message": ...}}`. A 401 also asks for a bearer token.
Response refusal(int status, std::string reason, std::string message);
/// The same, with a Retry-After header.
Response try_later(int status, std::string reason, std::string message, std::chrono::nanoseconds wait);
/// 400 for a wrong input, 404 for something missing, 422 for what we cannot handle, and otherwise 503.
Response refusal_for(const Error& error);

/// What follows "Bearer" in the Authorization header; empty if there is none.
std::string_view bearer_of(const Request& request);

/// Sends the response to a request. Any thread may call it, once.
using Respond = std::function<void(Response)>;

/// The decision on a large body: how much of it may be read, or the response that refuses it unread.
struct Admission {
  uint64_t max_bytes = 0;
  std::optional<Response> refusal;
};

/// Bodies up to this size are read without an `Admission`.
constexpr uint64_t kSmallBody = 1 << 16;

/// What answers a server's requests. Both methods are called on the network's thread, and must not block it.
class Handler {
 public:
  virtual ~Handler() = default;

  /// For a request whose body is large, or of unknown size, and has not been read. `head` lives until
  /// `decide` is called, which any thread may do, once.
  virtual void admit(const Request& head, std::function<void(Admission)> decide) = 0;
  virtual void handle(Request request, Respond respond) = 0;
};

}  // namespace redpoll::http
