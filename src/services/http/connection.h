// One client's requests, one after another. It never blocks: it does what it can, and says what it needs.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "services/http/body.h"
#include "services/http/channel.h"
#include "services/http/rate_limiter.h"
#include "services/http/server.h"

namespace redpoll::http {

/// What all of a server's connections share.
struct SharedState {
  explicit SharedState(const Options& options);

  Limits limits;
  std::vector<IpRange> trusted_proxies;
  std::shared_ptr<Spool> spool;
  std::shared_ptr<BodyMemory> memory;
  RateLimiter rates;
  Bytes scratch;          // a buffer for reads
  bool draining = false;  // no connection is to be kept alive
};

/// The other end: a client, or a proxy.
struct Peer {
  IpAddress address;
  bool is_over_limit = false;  // of connections, so its request will only get a 503
};

class Connection {
 public:
  /// What must happen before `advance` can do more.
  enum class Need : uint8_t {
    kReadable,
    kWritable,
    kYield,      // nothing, but the other connections should run first
    kAdmission,  // of `request()`, given to `admit`
    kResponse,   // to `request()`, which may be moved from, given to `respond`
    kNothing,    // it has asked for one of those two already
    kClose,
  };

  Connection(SharedState& shared, int socket, const TlsContext& tls, Peer peer);
  ~Connection();

  /// Reads and writes as far as it can. A spurious call does no harm.
  Need advance();

  Request& request();
  void admit(Admission admission);
  void respond(Response response);

  /// Whether the client has taken too long. If so, and `advance` does not change that, call `time_out`.
  bool is_overdue(Clock::time_point now) const { return stage_ != Stage::kWaiting && now > deadline_; }
  void time_out();
  /// Ends the request with a 503, or else the connection, after `advance` has thrown `std::bad_alloc`.
  void refuse_for_memory();

  /// Since when it has been between requests, if it is.
  std::optional<Clock::time_point> idle_since() const;

 private:
  /// `kWaiting` is for the handler, `kContinue` sends "100 Continue", and `kLinger` discards input before
  /// closing.
  enum class Stage : uint8_t { kHead, kWaiting, kContinue, kBody, kReply, kLinger, kClosed };
  struct Exchange;

  /// The outcome of one step: what it needs, or nothing if the next step can follow at once.
  using Step = std::optional<Need>;
  Step read_head();
  Step check_head();
  Step read_sized_body();
  Step read_chunked_body();
  Step finish_request();
  Step write();
  Step finish_reply();
  Step linger();

  Step read_input();
  Step count(Transfer transfer);
  void begin_transfer(Stage stage);
  Step refuse(Response response);
  void end_with(Response response);
  std::optional<Response> check_rate();

  SharedState& shared_;
  Channel channel_;
  Peer peer_;
  Stage stage_ = Stage::kHead;
  std::string input_;                   // read but not yet used
  std::unique_ptr<Exchange> exchange_;  // null between requests, so that an idle connection is small
  Clock::time_point since_;             // of the stage
  Clock::time_point deadline_;
  size_t moved_ = 0;  // bytes, in this call of `advance`
};

}  // namespace redpoll::http
