#include "services/http/parser.h"

// One of Beast's assertions is false for an empty chunked body that arrives in pieces.
#define BOOST_DISABLE_ASSERTS

#include <algorithm>
#include <boost/beast/http/basic_parser.hpp>
#include <boost/beast/http/status.hpp>
#include <charconv>
#include <limits>

namespace redpoll::http {
namespace {

namespace beast = boost::beast;

Result<std::string> percent_decoded(std::string_view encoded) {
  std::string plain;
  for (size_t at = 0; at < encoded.size(); ++at) {
    if (encoded[at] != '%') {
      plain += encoded[at];
      continue;
    }
    const std::string_view digits = encoded.substr(at + 1, 2);
    uint8_t code = 0;
    const char* end = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16).ptr;
    if (end - digits.data() != 2 || code == 0) return invalid("the URL has a bad % escape");
    plain += static_cast<char>(code);
    at += 2;
  }
  return plain;
}

/// Removes from `rest`, and returns, what comes before the first `separator`.
std::string_view take_until(std::string_view& rest, char separator) {
  const std::string_view taken = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), taken.size() + 1));
  return taken;
}

Status read_target(std::string target, Request& request) {
  // A proxy may send the whole URL.
  if (target.starts_with("http://") || target.starts_with("https://")) {
    target.replace(0, target.find_first_of("/?", target.find("//") + 2), "/");
  }
  if (!target.starts_with('/')) return invalid("the path must start with /");
  const size_t question = std::min(target.find('?'), target.size());
  std::replace(target.begin() + static_cast<ptrdiff_t>(question), target.end(), '+', ' ');

  std::string_view query = target;
  for (std::string_view path = take_until(query, '?'); !path.empty();) {
    const std::string_view segment = take_until(path, '/');
    if (!segment.empty()) request.path.push_back(RP_TRY(percent_decoded(segment)));
  }
  while (!query.empty()) {
    std::string_view pair = take_until(query, '&');
    std::string name = RP_TRY(percent_decoded(take_until(pair, '=')));
    std::string value = RP_TRY(percent_decoded(pair));
    if (!name.empty()) request.query.emplace_back(std::move(name), std::move(value));
  }
  return {};
}

}  // namespace

class Parser::Beast final : public beast::http::basic_parser<true> {
 public:
  Beast(Request& request, Framing& framing) : request_(request), framing_(framing) {
    // The connection keeps the limits.
    header_limit(std::numeric_limits<uint32_t>::max());
    body_limit(boost::none);
    request.headers.reserve(8);
  }

  Status feed(std::string& input) {
    beast::error_code code;
    input.erase(0, put(boost::asio::const_buffer(input.data(), input.size()), code));
    if (code && code != beast::http::error::need_more) return invalid("not valid HTTP: ", code.message());
    return {};
  }

  Status conclude_head() {
    // Beast would take a body in any other coding for the next request.
    if (codings_ > 1 || (codings_ == 1 && !chunked_alone_)) {
      return invalid("the only transfer coding that is understood is chunked");
    }
    framing_.length = chunked() ? std::nullopt : std::optional(content_length().value_or(0));
    framing_.keep_alive = keep_alive();
    return read_target(std::move(target_), request_);
  }

  std::string* content = nullptr;

 private:
  using Code = beast::error_code;
  using View = beast::string_view;

  void on_request_impl(beast::http::verb verb, View method, View target, int, Code&) override {
    framing_.head_only = verb == beast::http::verb::head;
    request_.method = framing_.head_only ? View("GET") : method;
    target_ = target;
  }

  void on_field_impl(beast::http::field field, View name, View value, Code&) override {
    if (content != nullptr) return;  // a trailer
    if (field == beast::http::field::expect)
      framing_.expects_continue = beast::iequals(value, "100-continue");
    if (field == beast::http::field::transfer_encoding) {
      ++codings_;
      chunked_alone_ = beast::iequals(value, "chunked");
    }
    for (char& letter : request_.headers.emplace_back(name, value).first) {
      if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
    }
  }

  size_t on_chunk_body_impl(uint64_t, View piece, Code&) override {
    content->append(piece.data(), piece.size());
    return piece.size();
  }

  void on_response_impl(int, View, int, Code&) override {}
  void on_header_impl(Code&) override {}
  void on_body_init_impl(const boost::optional<uint64_t>&, Code&) override {}
  size_t on_body_impl(View, Code&) override { return 0; }
  void on_chunk_header_impl(uint64_t, View, Code&) override {}
  void on_finish_impl(Code&) override {}

  Request& request_;
  Framing& framing_;
  std::string target_;
  int codings_ = 0;
  bool chunked_alone_ = false;
};

Parser::Parser(Request& request, Framing& framing) : beast_(std::make_unique<Beast>(request, framing)) {}
Parser::~Parser() = default;

Result<bool> Parser::read_head(std::string& input) {
  RP_TRY(beast_->feed(input));
  if (!beast_->is_header_done()) return false;
  RP_TRY(beast_->conclude_head());
  return true;
}

Result<bool> Parser::read_chunks(std::string& input, std::string& content) {
  beast_->content = &content;
  beast_->eager(true);
  if (!input.empty()) RP_TRY(beast_->feed(input));
  return beast_->is_done();
}

std::string_view status_phrase(int status) {
  return beast::http::obsolete_reason(beast::http::int_to_status(static_cast<unsigned>(status)));
}

}  // namespace redpoll::http
