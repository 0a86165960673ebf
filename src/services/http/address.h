// IP addresses, and which client is behind a trusted proxy.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "services/http/message.h"

namespace redpoll::http {

/// Of IPv6. One of IPv4 has its mapped form, ::ffff:a.b.c.d.
struct IpAddress {
  std::array<unsigned char, 16> bytes{};

  /// Without brackets or a port.
  static std::optional<IpAddress> parse(std::string_view written);

  bool is_v4() const;
  bool is_loopback() const;
  std::string to_string() const;
  /// The same for all addresses of one subscriber, who in IPv6 has a whole /64.
  std::string subscriber() const;
};

struct IpRange {
  IpAddress first;
  size_t prefix_bits = 128;

  bool contains(const IpAddress& address) const;
};

/// Reads a list such as "127.0.0.1,10.0.0.0/8,fd00::/8".
Result<std::vector<IpRange>> parse_ranges(std::string_view list);

/// The client of a request from `peer`. Each proxy appends its own peer to X-Forwarded-For, and the client
/// may have written anything before that. So it is read from the right, up to the first that is not trusted.
IpAddress forwarded_client(IpAddress peer, const Fields& headers, std::span<const IpRange> trusted);

}  // namespace redpoll::http
