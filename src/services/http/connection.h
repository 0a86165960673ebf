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

/// What all connections share.
struct Commons {
  explicit Commons(const Options& options);

  Limits limits;
  std::shared_ptr<Spool> spool;
  std::shared_ptr<BodyMemory> memory;
  RateLimiter rates;
  Bytes scratch;
  bool draining = false;  // no connection is to be kept alive
};

struct Peer {
  std::string address;
  std::string rate_source;   // whose allowance it uses; empty if it has no limit
  bool turned_away = false;  // it is one too many, and will only be told so
};

class Connection {
 public:
  enum class Need : uint8_t {
    kReadable,
    kWritable,
    kTurn,       // another call, once the others have had theirs
    kAdmission,  // of `request()`, given to `admit`
    kResponse,   // to `request()`, which may be moved from, given to `respond`
    kNothing,    // it has asked for one of those two already
    kClose,
  };

  Connection(Commons& commons, int socket, const TlsContext& tls, Peer peer);
  ~Connection();

  /// It does no harm to call it without cause.
  Need advance();

  Request& request();
  void admit(Admission admission);
  void respond(Response response);

  /// Whether the client has taken too long. If so, and `advance` does not change that, call `time_out`.
  bool is_overdue(Clock::time_point now) const { return stage_ != Stage::kWaiting && now > deadline_; }
  void time_out();
  /// After `advance` has run out of memory.
  void put_off();

  /// Since when it has been between requests, if it is.
  std::optional<Clock::time_point> idle_since() const;

 private:
  enum class Stage : uint8_t { kHead, kWaiting, kContinue, kBody, kReply, kLinger, kClosed };
  struct Exchange;

  /// Each gives nothing if there is more that can be done at once.
  using Step = std::optional<Need>;
  Step read_head();
  Step consider_head();
  Step read_sized_body();
  Step read_chunked_body();
  Step hand_over();
  Step write();
  Step finish_reply();
  Step linger();

  Step read_input();
  Step count(Transfer transfer);
  void begin_transfer(Stage stage);
  Step refuse(Response response);
  void break_off(Response response);
  std::optional<Response> check_rate();

  Commons& commons_;
  Channel channel_;
  Peer peer_;
  Stage stage_ = Stage::kHead;
  std::string input_;                   // read but not yet used
  std::unique_ptr<Exchange> exchange_;  // null between requests, so that an idle connection is small
  Clock::time_point since_;             // of the stage
  Clock::time_point deadline_;
  size_t moved_ = 0;  // bytes, in this turn
};

}  // namespace redpoll::http
