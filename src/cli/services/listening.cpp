#include "cli/services/listening.h"

#include <algorithm>

#include "services/common/log.h"

namespace redpoll {
namespace {

// This is not a URL's authority: an IPv6 address may have a zone, as in [fe80::1%eth0]:4321.
Status read_address(std::string_view listen, http::Options& http) {
  const size_t colon = listen.rfind(':');
  std::string_view host = listen.substr(0, colon);
  const std::optional<uint16_t> port =
      http::parse_integer<uint16_t>(colon == std::string_view::npos ? "" : listen.substr(colon + 1));
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  if (!port || host.empty() || (!bracketed && host.find(':') != std::string_view::npos))
    return invalid("takes HOST:PORT, such as 127.0.0.1:4321 or [::1]:4321, but is ", quote(listen));
  http.port = *port;
  http.host = host;
  return {};
}

Status use_log_level(const std::string& name) {
  const auto* found = std::ranges::find(kLogLevelNames, name);
  if (found == kLogLevelNames.end())
    return invalid("must be debug, info, warning or error, but is ", quote(name));
  set_log_level(static_cast<LogLevel>(found - kLogLevelNames.begin()));
  return {};
}

}  // namespace

void declare_listening(Command& command, http::Options& http) {
  command.custom("--listen HOST:PORT",
                 text("By default 127.0.0.1:", http.port, "; port 0 takes any that is free"),
                 [&http](const std::string& written) { return read_address(written, http); });
  command.optional("--tls-cert FILE", http.certificate, "A certificate chain in PEM; SIGHUP reads it again");
  command.optional("--tls-key FILE", http.key, "Its private key, unless that is in the same file");
  command.flag("--allow-plain-http", http.allow_plain_http,
               "Listen, or call an unmasker, beyond loopback without TLS");
  command.custom("--log-level LEVEL", "debug, info (the default), warning or error", use_log_level);
}

Status check_listening(const http::Options& http) {
  return http.certificate.empty() && !http.key.empty() ? invalid("--tls-key needs --tls-cert") : Status();
}

}  // namespace redpoll
