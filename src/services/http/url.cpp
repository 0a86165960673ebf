#include "services/http/url.h"

#include <algorithm>
#include <cctype>

#include "services/common/percent_encoding.h"

namespace redpoll::http {
namespace {

/// Takes what comes before the next `separator` off `rest`, with the separator.
std::string_view take_until(char separator, std::string_view& rest) {
  const std::string_view taken = rest.substr(0, rest.find(separator));
  rest.remove_prefix(std::min(rest.size(), taken.size() + 1));
  return taken;
}

bool has_bad_escape(std::string_view target) {
  const auto is_hex = [&](size_t at) {
    return at < target.size() && std::isxdigit(static_cast<unsigned char>(target[at])) != 0;
  };
  for (size_t at = 0; at < target.size(); ++at) {
    if (target[at] == '%' && !(is_hex(at + 1) && is_hex(at + 2))) return true;
  }
  return false;
}

}  // namespace

Status read_target(std::string_view target, Request& request) {
  // A proxy may send the whole URL.
  if (target.starts_with("http://") || target.starts_with("https://")) {
    target.remove_prefix(std::min(target.find_first_of("/?", target.find("//") + 2), target.size()));
  } else if (!target.starts_with('/')) {
    return invalid("the path must start with /");
  }
  if (has_bad_escape(target)) return invalid("the URL has a bad % escape");
  if (target.find("%00") != std::string_view::npos) return invalid("the URL has an escaped zero byte");

  // A segment "." stays, or a path could slip past a proxy's rules.
  for (std::string_view path = take_until('?', target); !path.empty();) {
    const std::string_view segment = take_until('/', path);
    if (!segment.empty()) request.path.push_back(url_decoded(segment));
  }
  request.query = read_lenient_query(target);
  return {};
}

Fields read_lenient_query(std::string_view query) {
  Fields arguments;
  while (!query.empty()) {
    std::string_view value = take_until('&', query);
    const std::string_view name = take_until('=', value);
    if (!name.empty()) arguments.emplace_back(decode_leniently(name), decode_leniently(value));
  }
  return arguments;
}

std::string decode_leniently(std::string_view value) {
  std::string spaced(value);
  std::ranges::replace(spaced, '+', ' ');
  return url_decoded(spaced);
}

}  // namespace redpoll::http
