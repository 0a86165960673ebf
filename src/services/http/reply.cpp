#include "services/http/reply.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <ctime>
#include <limits>

namespace redpoll::http {
namespace {

/// A body this small is copied behind the head, so that both travel in one TLS record.
constexpr uint64_t kMergedBytes = 4096;

struct Range {
  uint64_t begin = 0;
  uint64_t end = 0;
};

uint64_t size_of(const std::vector<SharedBytes>& body) {
  uint64_t size = 0;
  for (const SharedBytes& piece : body) size += piece.view.size();
  return size;
}

/// A position too large for an integer is valid, and means the end.
std::optional<uint64_t> position_in(std::string_view digits) {
  uint64_t number = std::numeric_limits<uint64_t>::max();  // stays so if there are too many digits
  const char* end = digits.data() + digits.size();
  if (digits.empty() || std::from_chars(digits.data(), end, number).ptr != end) return std::nullopt;
  return number;
}

/// Nothing if the header is to be ignored, and an empty range if it lies beyond the end.
std::optional<Range> parse_range(std::string_view header, uint64_t size) {
  constexpr std::string_view kUnit = "bytes=";
  const size_t dash = header.find('-');
  if (!header.starts_with(kUnit) || dash == std::string_view::npos) return std::nullopt;
  const std::string_view before = header.substr(kUnit.size(), dash - kUnit.size());
  const std::string_view after = header.substr(dash + 1);
  const std::optional<uint64_t> first = position_in(before);
  const std::optional<uint64_t> last = position_in(after);
  if (before.empty() && last) return Range{size - std::min(*last, size), size};
  if (!first || (!after.empty() && (!last || *last < *first))) return std::nullopt;
  return Range{std::min(*first, size), last && *last < size ? *last + 1 : size};
}

void cut(std::vector<SharedBytes>& body, Range range) {
  uint64_t offset = 0;
  for (SharedBytes& piece : body) {
    const uint64_t next = offset + piece.view.size();
    const uint64_t begin = std::clamp(range.begin, offset, next);
    piece.view = piece.view.subspan(begin - offset, std::clamp(range.end, offset, next) - begin);
    offset = next;
  }
}

/// The value of the Date header, which is formatted once a second.
std::string_view date_now() {
  thread_local std::time_t second = 0;
  thread_local std::array<char, 32> written{};
  if (const std::time_t now = std::time(nullptr); now != second) {
    second = now;
    std::tm parts{};
    std::strftime(written.data(), written.size(), "%a, %d %b %Y %H:%M:%S GMT", ::gmtime_r(&now, &parts));
  }
  return written.data();
}

void add_field(std::string& head, std::string_view name, std::string_view value) {
  head.append(name).append(": ").append(value);
  // A value may hold a user's text, which must not start a line of its own.
  std::replace_if(
      head.end() - static_cast<ptrdiff_t>(value.size()), head.end(),
      [](char character) { return static_cast<unsigned char>(character) < ' '; }, ' ');
  head += "\r\n";
}

}  // namespace

Conditions Conditions::of(const Request& request) {
  if (request.method != "GET") return {};
  const auto copy = [&](std::string_view name) { return std::string(request.header(name).value_or("")); };
  return {copy("range"), copy("if-range"), copy("if-none-match")};
}

Response apply_conditions(Response response, const Conditions& conditions) {
  if (response.etag.empty() || response.status != 200) return response;
  response.headers.emplace_back("Accept-Ranges", "bytes");
  // Tags are in quotes, so one is never found inside another.
  if (conditions.if_none_match == "*" || conditions.if_none_match.find(response.etag) != std::string::npos) {
    response.status = 304;
    return response;
  }
  if (!conditions.if_range.empty() && conditions.if_range != response.etag) return response;

  const uint64_t size = size_of(response.body);
  const std::optional<Range> range = parse_range(conditions.range, size);
  if (!range) return response;
  if (range->begin == range->end) {
    Response refused =
        refusal(416, "bad_range", text("the range is not within the ", size, " bytes there are"));
    refused.headers.emplace_back("Content-Range", text("bytes */", size));
    return refused;
  }
  response.status = 206;
  response.headers.emplace_back("Content-Range",
                                text("bytes ", range->begin, "-", range->end - 1, "/", size));
  cut(response.body, *range);
  return response;
}

std::vector<SharedBytes> serialize(Response response, const Framing& framing) {
  const uint64_t size = size_of(response.body);
  const bool has_content = response.status != 204 && response.status != 304;
  const bool merged = size <= kMergedBytes;

  std::string head;
  head.reserve(256 + (merged ? size : 0));
  head.append("HTTP/1.1 ").append(std::to_string(response.status)).append(" ");
  head.append(status_phrase(response.status)).append("\r\n");
  add_field(head, "Date", date_now());
  add_field(head, "Connection", framing.keep_alive ? "keep-alive" : "close");
  if (has_content) {
    add_field(head, "Content-Type", response.content_type);
    add_field(head, "Content-Length", std::to_string(size));
    add_field(head, "X-Content-Type-Options", "nosniff");
  }
  if (!response.etag.empty()) add_field(head, "ETag", response.etag);
  for (const auto& [name, value] : response.headers) add_field(head, name, value);
  head += "\r\n";

  std::vector<SharedBytes> pieces(1);
  if (has_content && !framing.head_only) {
    for (SharedBytes& piece : response.body) {
      if (merged) {
        head += as_text(piece.view);
      } else if (!piece.view.empty()) {
        pieces.push_back(std::move(piece));
      }
    }
  }
  pieces[0] = share(std::move(head));
  return pieces;
}

}  // namespace redpoll::http
