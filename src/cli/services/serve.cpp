// redpoll serve: the server's options.
#include "cli/services/serve.h"

#include <cmath>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "cli/services/listening.h"
#include "cli/usage.h"
#include "services/common/secrets.h"
#include "services/server/server_folder.h"

namespace redpoll {
namespace {

struct ServeCommandOptions {
  ServeOptions server;
  std::string unmasker_token_file;
};

// glibc gives each thread a heap of its own, whose free end it keeps even when it is asked to give memory
// back.
void use_one_heap() {
#ifdef __GLIBC__
  ::mallopt(M_ARENA_MAX, 1);
#endif
}

Result<Report> serve_command(const ServeCommandOptions& options) {
  ServeOptions server = options.server;
  const std::string state = RP_TRY(name_of_state(server.state).within("--state"));
  RP_TRY(check_listening(server.http));
  server.unmasker.allow_plain_http = server.http.allow_plain_http;
  server.admin_token = RP_TRY(find_token("", "REDPOLL_ADMIN_TOKEN"));
  server.read_only_token = RP_TRY(find_token("", "REDPOLL_READ_ONLY_TOKEN"));
  server.unmasker.token = RP_TRY(find_token(options.unmasker_token_file, "REDPOLL_UNMASKER_TOKEN"));
  if (!server.own_job) use_one_heap();  // otherwise the process is its caller's
  RP_TRY(serve(std::move(server)));
  return Report{Tree::Table{{"stopped", true}, {"state", state}}, ""};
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
  count("--max-spool BYTES", limits.spool_bytes, uint64_t{0}, kTerabyte, "For all uploads on disk");
  count("--min-speed BYTES", limits.min_bytes_per_second, 1U, 1U << 30, "A second, of an upload or download");
  seconds("--header-timeout S", limits.header_timeout, "For a request's headers");
  seconds("--stall-timeout S", limits.stall_timeout, "That a transfer may fall behind --min-speed");
  seconds("--idle-timeout S", limits.idle_timeout, "Between requests");
  seconds("--drain-timeout S", limits.drain_timeout, "For the requests in hand at SIGTERM");
}

void declare_with(Command& redpoll, ServeOptions start) {
  Command command = redpoll.command("serve", "Serve jobs to real devices", "serve job.toml --state state");
  ServeCommandOptions& options = command.runs(serve_command);
  options.server = std::move(start);
  http::Options& http = options.server.http;
  command.repeated("JOB", options.server.jobs, "Job files; the jobs in the state folder are served too");
  command.required("--state DIR", options.server.state,
                   "The folder for all that it keeps; for replicas, a postgresql:// URL");
  command.optional("--files DIR", options.server.files,
                   "With a URL: for tokens and TensorBoard; by default redpoll-files");
  command.overrides(options.server.overrides, "federation.rounds=20");
  declare_listening(command, http);
  command.custom("--trusted-proxy LIST",
                 "Proxies whose X-Forwarded-For names the client, as in 127.0.0.1,10.0.0.0/8",
                 [&http](const std::string& written) -> Status {
                   http.trusted_proxies = RP_TRY(http::parse_ranges(written));
                   return {};
                 });
  command.optional("--spool DIR", http.spool,
                   "Where large uploads wait; by default the state folder, or --files");
  command.optional("--unmasker-token-file FILE", options.unmasker_token_file,
                   "For masked jobs; or set REDPOLL_UNMASKER_TOKEN");
  command.optional("--unmasker-ca-file FILE", options.server.unmasker.ca_file,
                   "A private authority's certificate, in PEM");
  declare_limits(command, http.limits);
}

}  // namespace

void declare_serve(Command& redpoll) { declare_with(redpoll, {}); }

Status serve_as_the_command(ServeOptions start, std::vector<std::string> options) {
  options.insert(options.begin(), "serve");
  const Action action =
      RP_TRY(parse_arguments(options, [&](Command& redpoll) { declare_with(redpoll, std::move(start)); }));
  RP_TRY(action());
  return {};
}

}  // namespace redpoll
