// The event loop: sockets, signals and time. No other file includes Asio.
#include "services/http/server.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <boost/asio/dispatch.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/signal_set.hpp>
#include <boost/asio/steady_timer.hpp>
#include <climits>
#include <csignal>
#include <unordered_map>

#include "services/common/log.h"
#include "services/http/connection.h"

namespace redpoll::http {
namespace {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;
using Socket = asio::basic_stream_socket<Tcp, asio::io_context::executor_type>;
using Code = boost::system::error_code;
using Need = Connection::Need;

/// Past the limit of connections, so many more get a 503 that says why; further ones are just closed.
constexpr size_t kMaxOverLimit = 32;
/// These descriptors, and a sixteenth of all, are left for those connections, the database and spooled
/// bodies.
constexpr rlim_t kSpareDescriptors = 64;

/// Raises the limit on descriptors as far as it goes, and says how many connections that allows.
size_t connections_possible() {
  rlimit limit{};
  ::getrlimit(RLIMIT_NOFILE, &limit);
  rlimit raised{limit.rlim_max, limit.rlim_max};
#ifdef __APPLE__
  // There the hard limit is infinite, and asking for that fails or promises too much.
  raised.rlim_cur = std::max(limit.rlim_cur, std::min<rlim_t>(limit.rlim_max, OPEN_MAX));
#endif
  if (::setrlimit(RLIMIT_NOFILE, &raised) == 0) limit = raised;
  return std::max(limit.rlim_cur - limit.rlim_cur / 16, kSpareDescriptors + 8) - kSpareDescriptors;
}

IpAddress address_of(const asio::ip::address& address) {
  return {
      (address.is_v6() ? address.to_v6() : asio::ip::make_address_v6(asio::ip::v4_mapped, address.to_v4()))
          .to_bytes()};
}

class AsioServer final : public Server {
 public:
  explicit AsioServer(Options options)
      : options_(std::move(options)),
        shared_(options_),
        max_connections_(std::min<size_t>(options_.limits.connections, connections_possible())) {
    if (!options_.takes_signals) return;
    for (const int number : {SIGTERM, SIGINT, SIGHUP}) signals_.add(number);
  }

  Status open() {
    if (::access(text(options_.spool, "/.").c_str(), W_OK) != 0) {
      return invalid(options_.spool,
                     ": uploads cannot be kept there: ", std::generic_category().message(errno));
    }
    if (options_.key.empty()) options_.key = options_.certificate;
    if (!options_.certificate.empty()) tls_ = RP_TRY(load_certificate(options_.certificate, options_.key));
    const Tcp::endpoint endpoint = RP_TRY(resolve());
    if (!tls_ && !options_.allow_plain_http && !endpoint.address().is_loopback()) {
      return invalid("to listen on ", quote(options_.host), " give --tls-cert and --tls-key, or ",
                     "--allow-plain-http if something in front of this server ends TLS");
    }
    acceptor_.open(endpoint.protocol());
    acceptor_.set_option(Tcp::acceptor::reuse_address(true));
    acceptor_.bind(endpoint);
    acceptor_.listen();
    endpoint_ = acceptor_.local_endpoint();
    // A client that hangs up, or a limit on a file's size, is to be an error of one write.
    std::signal(SIGPIPE, SIG_IGN);
    std::signal(SIGXFSZ, SIG_IGN);
    return {};
  }

  std::string url() const override {
    const std::string host = endpoint_.address().to_string();
    return text(tls_ ? "https://" : "http://", endpoint_.address().is_v6() ? text("[", host, "]") : host, ":",
                endpoint_.port());
  }

  std::shared_ptr<Spool> spool() const override { return shared_.spool; }

  void signal(int number) override {
    asio::post(io_, [this, number] { act_on(number); });
  }

  Status run(Handler& handler, std::function<void()> on_no_memory) override {
    if (on_no_memory) on_no_memory_ = std::move(on_no_memory);
    handler_ = &handler;
    accept();
    await_signal();
    tick();
    Status outcome;
    while (!io_.stopped() && outcome.ok()) {
      try {
        io_.run();
      } catch (const std::bad_alloc&) {
        on_no_memory_();
      } catch (const boost::system::system_error& error) {
        outcome = Error{ErrorKind::kIo, text("the network failed: ", error.code().message())};
      }
    }
    // The connections themselves stay, since the handler may still be looking at a request's head.
    Code ignored;
    for (auto& [id, client] : clients_) client.socket.close(ignored);
    return outcome;
  }

 private:
  struct Client {
    Client(Socket accepted, SharedState& shared, const TlsContext& tls, Peer peer)
        : socket(std::move(accepted)), connection(shared, socket.native_handle(), tls, peer) {}

    Socket socket;
    Connection connection;
    bool awaits_readable = false;
    bool awaits_writable = false;
  };

  Result<Tcp::endpoint> resolve() {
    Code code;
    const asio::ip::address address = asio::ip::make_address(options_.host, code);
    if (!code) return Tcp::endpoint(address, options_.port);
    const auto found = Tcp::resolver(io_).resolve(options_.host, text(options_.port), Tcp::resolver::passive);
    const auto v4 = std::find_if(found.begin(), found.end(),
                                 [](const auto& entry) { return entry.endpoint().address().is_v4(); });
    return (v4 == found.end() ? found.begin() : v4)->endpoint();
  }

  void accept() {
    acceptor_.async_accept(io_, arriving_, [this](Code code, Socket socket) {
      if (shared_.draining) return;
      // Out of descriptors or memory, the next tick asks again; to do so at once would spin.
      accept_paused_ = true;
      if (code) return log_event(LogLevel::kWarning, "accept_failed", {{"error", code.message()}});
      add_client(std::move(socket));
      accept();
      accept_paused_ = false;
    });
  }

  void add_client(Socket socket) {
    const Peer peer{address_of(arriving_.address()), clients_.size() >= max_connections_};
    if (peer.is_over_limit)
      log_event(LogLevel::kWarning, "too_many_connections", {{"limit", max_connections_}});
    Code code;
    socket.native_non_blocking(true, code);
    if (code || clients_.size() >= max_connections_ + kMaxOverLimit) return;
    socket.set_option(Tcp::no_delay(true), code);
    clients_.try_emplace(++last_id_, std::move(socket), shared_, tls_, peer);
    drive(last_id_);
  }

  /// Advances a connection, and arranges for what it needs next. Callbacks name a client by its id, so that
  /// they own nothing and any thread may drop them.
  void drive(uint64_t id) {
    const auto found = clients_.find(id);
    if (found == clients_.end()) return;
    Client& client = found->second;
    switch (advance(client.connection)) {
      case Need::kReadable: return await(id, client, Socket::wait_read, &Client::awaits_readable);
      case Need::kWritable: return await(id, client, Socket::wait_write, &Client::awaits_writable);
      case Need::kYield: return asio::post(io_, [this, id] { drive(id); });
      case Need::kAdmission:
        return handler_->admit(client.connection.request(), [this, id](Admission admission) {
          deliver(id, &Connection::admit, std::move(admission));
        });
      case Need::kResponse:
        return handler_->handle(std::move(client.connection.request()), [this, id](Response response) {
          deliver(id, &Connection::respond, std::move(response));
        });
      case Need::kNothing: return;
      case Need::kClose: return remove(id);
    }
  }

  Need advance(Connection& connection) {
    try {
      return connection.advance();
    } catch (const std::bad_alloc&) {
      on_no_memory_();
      connection.refuse_for_memory();
      return Need::kYield;
    }
  }

  void await(uint64_t id, Client& client, Socket::wait_type readiness, bool Client::*awaits) {
    if (std::exchange(client.*awaits, true)) return;
    client.socket.async_wait(readiness, [this, id, awaits](Code) {
      const auto found = clients_.find(id);
      if (found == clients_.end()) return;
      found->second.*awaits = false;
      drive(id);
    });
  }

  /// Hands the handler's outcome to a connection, from any thread. A client that waits for the handler is
  /// never removed.
  template <class Outcome>
  void deliver(uint64_t id, void (Connection::*take)(Outcome), Outcome outcome) {
    asio::dispatch(io_, [this, id, take, carried = std::move(outcome)]() mutable {
      (clients_.at(id).connection.*take)(std::move(carried));
      drive(id);
    });
  }

  void remove(uint64_t id) {
    clients_.erase(id);
    if (shared_.draining && clients_.empty()) io_.stop();
  }

  /// One timer serves every connection's deadline, so that a request costs none.
  void tick() {
    const Limits& limits = options_.limits;
    const auto shortest = std::min({limits.header_timeout, limits.stall_timeout, limits.idle_timeout});
    timer_.expires_after(
        std::clamp<Clock::duration>(shortest / 4, std::chrono::milliseconds(10),
                                    std::chrono::milliseconds(shared_.draining ? 50 : 1000)));
    timer_.async_wait([this](Code code) {
      if (code) return;
      tick();
      expire_connections();
      shared_.memory->drop_idle_spares();
      if (std::exchange(accept_paused_, false) && !shared_.draining) accept();
    });
  }

  /// Ends the connections that are overdue, and idle ones that are in the way.
  void expire_connections() {
    const Clock::time_point now = Clock::now();
    if (shared_.draining && (now >= drain_deadline_ || clients_.empty())) return io_.stop();
    shared_.rates.prune(now);
    // On a full server, idle connections make way sooner.
    const bool is_full = clients_.size() >= max_connections_;
    const auto must_end = [&](const Connection& connection) {
      if (connection.is_overdue(now)) return true;
      const std::optional<Clock::time_point> idle = connection.idle_since();
      return idle && (shared_.draining || (is_full && now - *idle > options_.limits.header_timeout));
    };
    std::vector<uint64_t> ending;
    for (const auto& [id, client] : clients_) {
      if (must_end(client.connection)) ending.push_back(id);
    }
    for (const uint64_t id : ending) {
      drive(id);  // its bytes may have arrived in time, while this thread was busy
      const auto found = clients_.find(id);
      if (found == clients_.end() || !must_end(found->second.connection)) continue;
      found->second.connection.time_out();
      drive(id);
    }
  }

  void await_signal() {
    signals_.async_wait([this](Code code, int number) {
      if (code) return;
      act_on(number);
      await_signal();
    });
  }

  void act_on(int number) { number == SIGHUP ? reload_certificate() : drain(); }

  void reload_certificate() {
    if (!tls_) return;
    Result<TlsContext> loaded = load_certificate(options_.certificate, options_.key);
    if (!loaded.ok()) {
      return log_event(LogLevel::kError, "certificate_not_reloaded", {{"error", loaded.error().message}});
    }
    tls_ = std::move(*loaded);
    log_event(LogLevel::kInfo, "certificate_reloaded", {{"certificate", options_.certificate}});
  }

  void drain() {
    if (std::exchange(shared_.draining, true)) return io_.stop();
    Code ignored;
    acceptor_.close(ignored);
    log_event(LogLevel::kInfo, "draining", {{"connections", clients_.size()}});
    drain_deadline_ = Clock::now() + options_.limits.drain_timeout;
    expire_connections();
    tick();
  }

  Options options_;
  SharedState shared_;
  size_t max_connections_;
  TlsContext tls_;
  Handler* handler_ = nullptr;
  std::function<void()> on_no_memory_ = [] {};

  asio::io_context io_{1};
  asio::signal_set signals_{io_};
  asio::steady_timer timer_{io_};
  Tcp::acceptor acceptor_{io_};
  Tcp::endpoint endpoint_;
  Tcp::endpoint arriving_;
  bool accept_paused_ = false;
  Clock::time_point drain_deadline_;

  std::unordered_map<uint64_t, Client> clients_;
  uint64_t last_id_ = 0;
};

}  // namespace

Result<std::unique_ptr<Server>> Server::listen(Options options) {
  const std::string address = text(quote(options.host), ", port ", options.port);
  try {
    auto server = std::make_unique<AsioServer>(std::move(options));
    RP_TRY(server->open());
    return std::unique_ptr<Server>(std::move(server));
  } catch (const boost::system::system_error& error) {
    return Error{ErrorKind::kIo, text("cannot listen on ", address, ": ", error.code().message())};
  }
}

}  // namespace redpoll::http
