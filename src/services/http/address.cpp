#include "services/http/address.h"

#include <arpa/inet.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>

namespace redpoll::http {
namespace {

constexpr size_t kV4Start = 12;  // bytes into a mapped address
constexpr IpRange kAllOfV4{{{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF}}, 8 * kV4Start};

// Takes the last entry off a list with commas.
std::string_view take_last_entry(std::string_view& list) {
  const size_t comma = list.rfind(',');
  const std::string_view entry = comma == std::string_view::npos ? list : list.substr(comma + 1);
  list = list.substr(0, comma == std::string_view::npos ? 0 : comma);
  return trim_spaces(entry);
}

// Some load balancers write "192.0.2.1:5678" or "[2001:db8::1]:5678".
std::string_view without_port(std::string_view entry) {
  if (entry.starts_with('[')) return entry.substr(1, entry.find(']') - 1);
  return std::ranges::count(entry, ':') == 1 ? entry.substr(0, entry.find(':')) : entry;
}

std::optional<IpRange> parse_range(std::string_view written) {
  const size_t slash = written.find('/');
  const std::optional<IpAddress> first = IpAddress::parse(written.substr(0, slash));
  if (!first) return std::nullopt;
  IpRange range{*first};
  if (slash == std::string_view::npos) return range;
  const std::optional<uint8_t> bits = parse_integer<uint8_t>(written.substr(slash + 1));
  const size_t implied = written.find(':') == std::string_view::npos ? kAllOfV4.prefix_bits : 0;
  if (!bits || implied + *bits > range.prefix_bits) return std::nullopt;
  range.prefix_bits = implied + *bits;
  return range;
}

}  // namespace

std::optional<IpAddress> IpAddress::parse(std::string_view written) {
  if (written.size() >= INET6_ADDRSTRLEN || written.find('\0') != std::string_view::npos) return std::nullopt;
  const std::string terminated(written);
  IpAddress address = kAllOfV4.first;
  if (::inet_pton(AF_INET, terminated.c_str(), &address.bytes[kV4Start]) == 1) return address;
  if (::inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  return std::nullopt;
}

bool IpAddress::is_v4() const { return kAllOfV4.contains(*this); }

bool IpAddress::is_loopback() const {
  constexpr decltype(bytes) kLoopback{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  return is_v4() ? bytes[kV4Start] == 127 : bytes == kLoopback;
}

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> written{};
  ::inet_ntop(is_v4() ? AF_INET : AF_INET6, &bytes[is_v4() ? kV4Start : 0], written.data(), written.size());
  return written.data();
}

std::string IpAddress::subscriber() const {
  return is_v4() ? std::string(bytes.begin() + kV4Start, bytes.end())
                 : std::string(bytes.begin(), bytes.begin() + 8);
}

bool IpRange::contains(const IpAddress& address) const {
  const size_t whole = prefix_bits / 8;
  const size_t rest = prefix_bits % 8;
  return std::equal(first.bytes.begin(), first.bytes.begin() + whole, address.bytes.begin()) &&
         (rest == 0 || (first.bytes[whole] ^ address.bytes[whole]) >> (8 - rest) == 0);
}

Result<std::vector<IpRange>> parse_ranges(std::string_view list) {
  std::vector<IpRange> ranges;
  while (!list.empty() || ranges.empty()) {
    const std::string_view entry = take_last_entry(list);
    const std::optional<IpRange> range = parse_range(entry);
    if (!range)
      return invalid("takes addresses or ranges, such as 127.0.0.1,10.0.0.0/8, but has ", quote(entry));
    ranges.push_back(*range);
  }
  return ranges;
}

IpAddress forwarded_client(IpAddress peer, const Fields& headers, std::span<const IpRange> trusted) {
  const auto is_proxy = [&] {
    return std::ranges::any_of(trusted, [&](const IpRange& range) { return range.contains(peer); });
  };
  if (!is_proxy()) return peer;
  std::string all;
  for (const auto& [name, value] : headers) {
    if (name == "x-forwarded-for") all += "," + value;
  }
  for (std::string_view list = all; !list.empty() && is_proxy();) {
    const std::optional<IpAddress> earlier = IpAddress::parse(without_port(take_last_entry(list)));
    if (!earlier) break;
    peer = *earlier;
  }
  return peer;
}

}  // namespace redpoll::http
