// An HTTP/1.1 server, with or without TLS, on one thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/result.h"
#include "services/http/address.h"
#include "services/http/message.h"
#include "services/http/spool.h"

namespace redpoll::http {

struct Limits {
  uint32_t header_bytes = 16 << 10;
  uint64_t body_bytes = uint64_t{4} << 30;    // of any request; a route allows less
  uint64_t body_memory = 32 << 20;            // for all bodies together; others go to the spool folder
  uint64_t spool_bytes = uint64_t{16} << 30;  // for all of those together
  uint32_t connections = 100'000;             // or as many as the system allows, if that is fewer
  /// Requests a second from one address, which may be a carrier's NAT; 0 for no limit. Unless it is given,
  /// loopback has no limit, since a reverse proxy there may speak for all devices.
  std::optional<double> rate;
  std::chrono::milliseconds header_timeout{10'000};  // from a request's first byte
  std::chrono::milliseconds stall_timeout{30'000};   // for a first request, and for a body to fall behind
  std::chrono::milliseconds idle_timeout{120'000};   // between requests
  uint32_t min_bytes_per_second = 500;               // of a body, in either direction
  std::chrono::milliseconds drain_timeout{10'000};
};

constexpr double kDefaultRate = 1000;

struct Options {
  std::string host = "127.0.0.1";        // a name or an address, without brackets
  uint16_t port = 4321;                  // 0 for any that is free
  std::string certificate;               // a chain in PEM; empty for plain HTTP
  std::string key;                       // by default in the certificate's file
  bool allow_plain_http = false;         // beyond loopback
  std::string spool;                     // a folder for large bodies
  std::vector<IpRange> trusted_proxies;  // whose X-Forwarded-For names the client
  Limits limits;
  bool takes_signals = true;  // if not, the process's handlers stay, and `Server::signal` stands in
};

class Server {
 public:
  /// Binds, and reads the certificate. From then on SIGTERM, SIGINT and SIGHUP are kept for `run`.
  static Result<std::unique_ptr<Server>> listen(Options options);

  /// Every `Respond` and `decide` that it gave to the handler must be destroyed first.
  virtual ~Server() = default;

  /// Such as "http://127.0.0.1:4321".
  virtual std::string url() const = 0;

  /// Where large uploads wait.
  virtual std::shared_ptr<Spool> spool() const = 0;

  /// Acts as if this signal had come. Any thread may call it.
  virtual void signal(int number) = 0;

  /// Serves on the calling thread, once. SIGHUP reloads the certificate. SIGTERM or SIGINT makes it stop
  /// accepting, finish the requests in progress within `drain_timeout`, and return; a second one cuts that
  /// short. When memory runs out it refuses that request, calls `on_no_memory` if there is one, and goes on.
  virtual Status run(Handler& handler, std::function<void()> on_no_memory = {}) = 0;
};

}  // namespace redpoll::http
