// redpoll serve
#include "server/serve.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>

#include "cli/usage.h"
#include "server/log.h"

namespace redpoll {
namespace {

struct ServeCommandOptions {
  ServeOptions server;
  LogLevel log_level = LogLevel::kInfo;
};

Status read_address(std::string_view listen, http::Options& http) {
  const size_t colon = listen.rfind(':');
  std::string_view host = listen.substr(0, colon);
  const std::string_view port = colon == std::string_view::npos ? "" : listen.substr(colon + 1);
  const bool bracketed = host.starts_with('[') && host.ends_with(']');
  if (bracketed) host = host.substr(1, host.size() - 2);
  const auto [end, failure] = std::from_chars(port.data(), port.data() + port.size(), http.port);
  if (failure != std::errc() || end != port.data() + port.size() || host.empty() ||
      (!bracketed && host.find(':') != std::string_view::npos)) {
    return invalid("takes HOST:PORT, such as 127.0.0.1:4321 or [::1]:4321, but is ", quote(listen));
  }
  http.host = host;
  return {};
}

Status read_log_level(const std::string& name, LogLevel& level) {
  const auto* found = std::ranges::find(kLogLevelNames, name);
  if (found == kLogLevelNames.end())
    return invalid("must be debug, info, warning or error, but is ", quote(name));
  level = static_cast<LogLevel>(found - kLogLevelNames.begin());
  return {};
}

Result<Report> serve_command(const ServeCommandOptions& options) {
  ServeOptions server = options.server;
  if (server.state.empty()) return invalid("--state needs the name of a folder");
  // It is not quoted, since a URL may hold a password.
  if (server.state.find("://") != std::string::npos) return unsupported("--state takes a folder, not a URL");
  if (server.http.certificate.empty() && !server.http.key.empty())
    return invalid("--tls-key needs --tls-cert");
  set_log_level(options.log_level);
  if (const char* token = std::getenv("REDPOLL_ADMIN_TOKEN")) server.admin_token = token;
  RP_TRY(serve(std::move(server)));
  return Report{Tree::Table{{"stopped", true}, {"state", options.server.state}}, ""};
}

void declare_limits(Command& command, http::Limits& limits) {
  const auto with_default = [](const char* help, auto value) { return text(help, "; by default ", value); };
  const auto count = [&]<class Number>(const char* usage, Number& value, Number min, Number max,
                                       const char* help) {
    command.number(usage, value, min, max, with_default(help, value));
  };
  const auto seconds = [&](const char* usage, std::chrono::milliseconds& value, const char* help) {
    command.custom(usage, with_default(help, value.count() / 1000), [&value](const std::string& written) {
      const Result<double> parsed = Command::number_between(written, 0.01, 86'400.0);
      if (parsed.ok()) value = std::chrono::milliseconds(std::llround(*parsed * 1000));
      return parsed.ok() ? Status() : parsed.error();
    });
  };
  constexpr uint64_t kTerabyte = uint64_t{1} << 40;
  count("--max-connections N", limits.connections, 1U, 10'000'000U, "Open at once");
  command.number("--max-rate N", limits.rate, 0.0, 1e9,
                 text("Requests a second from one address, 0 for any; by default ", http::kDefaultRate,
                      ", and any from loopback"));
  count("--max-header BYTES", limits.header_bytes, 256U, 1U << 20, "Of a request's URL and headers");
  count("--max-body BYTES", limits.body_bytes, uint64_t{1}, kTerabyte, "Of any request");
  count("--body-memory BYTES", limits.body_memory, uint64_t{0}, kTerabyte,
        "For all uploads; others wait on disk");
  count("--min-speed BYTES", limits.min_bytes_per_second, 1U, 1U << 30, "A second, of an upload or download");
  seconds("--header-timeout S", limits.header_timeout, "For a request's headers");
  seconds("--stall-timeout S", limits.stall_timeout, "That a transfer may fall behind --min-speed");
  seconds("--idle-timeout S", limits.idle_timeout, "Between requests");
  seconds("--drain-timeout S", limits.drain_timeout, "For the requests in hand at SIGTERM");
}

}  // namespace

void declare_serve(Command& redpoll) {
  Command command = redpoll.command("serve", "Serve jobs to real devices", "serve job.toml --state state");
  ServeCommandOptions& options = command.runs(serve_command);
  http::Options& http = options.server.http;
  command.repeated("JOB", options.server.jobs, "Job files; the jobs in the state folder are served too");
  command.required("--state DIR", options.server.state, "The folder for all that the server keeps");
  command.custom("--listen HOST:PORT", "By default 127.0.0.1:4321; port 0 takes any that is free",
                 [&http](const std::string& written) { return read_address(written, http); });
  command.overrides(options.server.overrides, "federation.rounds=20");
  command.optional("--tls-cert FILE", http.certificate, "A certificate chain in PEM; SIGHUP reads it again");
  command.optional("--tls-key FILE", http.key, "Its private key, unless that is in the same file");
  command.flag("--allow-plain-http", http.allow_plain_http, "Listen beyond loopback without TLS");
  command.optional("--spool DIR", http.spool, "Where large uploads wait; by default the state folder");
  command.custom(
      "--log-level LEVEL", "debug, info (the default), warning or error",
      [&options](const std::string& written) { return read_log_level(written, options.log_level); });
  declare_limits(command, http.limits);
}

}  // namespace redpoll
