#include "services/http/connection.h"

#include <algorithm>

#include "services/common/log.h"
#include "services/http/parser.h"
#include "services/http/reply.h"

namespace redpoll::http {
namespace {

constexpr size_t kScratchBytes = 256 << 10;
/// The size of a read while a head is expected. It holds a small request whole, and is no larger because what
/// it takes of an upload is copied twice.
constexpr size_t kHeadRead = 4096;
/// A fast transfer yields to the other connections after so many bytes.
constexpr size_t kMaxBytesBeforeYield = 1 << 20;
/// A lingering close ends once the client has been silent for so long, and so has had time to read the reply.
constexpr std::chrono::seconds kLingerSilence{2};

Response too_large(uint64_t limit) {
  return refusal(413, "too_large", text("the body is larger than the limit of ", limit, " bytes"));
}

Response no_room(const Error& error) {
  log_event(LogLevel::kError, "spool_failed", {{"error", error.message}});
  return try_later(503, "unavailable", error.message, std::chrono::seconds(5));
}

}  // namespace

SharedState::SharedState(const Options& options)
    : limits(options.limits),
      trusted_proxies(options.trusted_proxies),
      spool(std::make_shared<Spool>(options.spool, limits.spool_bytes)),
      memory(std::make_shared<BodyMemory>(limits.body_memory)),
      rates(limits.rate.value_or(kDefaultRate)),
      scratch(kScratchBytes) {}

/// One request and its response.
struct Connection::Exchange {
  Request request;
  Framing framing;
  Parser parser{request, framing};
  IpAddress client;  // a proxy's connection carries the requests of many
  size_t head_bytes = 0;
  bool admitted = false;  // it went through `Handler::admit`, and so has passed the rate limit
  uint64_t max_bytes = 0;
  std::optional<Body> body;
  bool read_whole = false;
  Conditions conditions;
  std::string summary;  // for the log, if that wants it
  std::vector<SharedBytes> output;
  size_t pieces_sent = 0;
};

Connection::Connection(SharedState& shared, int socket, const TlsContext& tls, Peer peer)
    : shared_(shared), channel_(socket, tls), peer_(peer) {
  begin_transfer(Stage::kHead);
}

Connection::~Connection() = default;

Connection::Need Connection::advance() {
  for (moved_ = 0; moved_ < kMaxBytesBeforeYield;) {
    Step step;
    switch (stage_) {
      case Stage::kHead: step = read_head(); break;
      case Stage::kBody: step = exchange_->framing.length ? read_sized_body() : read_chunked_body(); break;
      case Stage::kContinue:
      case Stage::kReply: step = write(); break;
      case Stage::kLinger: step = linger(); break;
      case Stage::kWaiting: return Need::kNothing;
      case Stage::kClosed: return Need::kClose;
    }
    if (step) return *step;
  }
  return Need::kYield;
}

Request& Connection::request() { return exchange_->request; }

void Connection::admit(Admission admission) {
  Exchange& exchange = *exchange_;
  exchange.max_bytes = std::min(admission.max_bytes, shared_.limits.body_bytes);
  if (admission.refusal) return respond(std::move(*admission.refusal));
  if (exchange.framing.length > exchange.max_bytes) return respond(too_large(exchange.max_bytes));

  exchange.body.emplace(*shared_.memory, shared_.spool, exchange.framing.length.value_or(kHeadRead));
  if (const Status room = exchange.body->reserve(); !room.ok()) return respond(no_room(room.error()));
  const bool invite = exchange.framing.expects_continue && exchange.framing.length != 0;
  if (invite) exchange.output = {{bytes_of("HTTP/1.1 100 Continue\r\n\r\n")}};
  begin_transfer(invite ? Stage::kContinue : Stage::kBody);
}

void Connection::respond(Response response) {
  Exchange& exchange = *exchange_;
  exchange.body.reset();
  if (!exchange.read_whole || shared_.draining) exchange.framing.keep_alive = false;
  response = apply_conditions(std::move(response), exchange.conditions);
  if (is_logged(LogLevel::kDebug)) {
    log_event(
        LogLevel::kDebug, "request",
        {{"peer", exchange.client.to_string()}, {"request", exchange.summary}, {"status", response.status}});
  }
  exchange.output = serialize(std::move(response), exchange.framing);
  exchange.pieces_sent = 0;
  begin_transfer(Stage::kReply);
}

void Connection::time_out() { end_with(refusal(408, "too_slow", "the request did not arrive in time")); }

void Connection::refuse_for_memory() {
  end_with(try_later(503, "unavailable", "out of memory; try again", std::chrono::seconds(1)));
}

void Connection::end_with(Response response) {
  if (exchange_ && (stage_ == Stage::kHead || stage_ == Stage::kBody)) return respond(std::move(response));
  channel_.end_writing();
  stage_ = Stage::kClosed;
}

std::optional<Clock::time_point> Connection::idle_since() const {
  return stage_ == Stage::kHead && !exchange_ ? std::optional(since_) : std::nullopt;
}

Connection::Step Connection::read_head() {
  // What is left over from the request before may be all that will come.
  if (exchange_ || input_.empty()) {
    if (const Step blocked = read_input()) return blocked;
  }
  if (!exchange_) {
    input_.erase(0, input_.find_first_not_of("\r\n"));  // some clients end a body with a line break
    if (input_.empty()) return {};
    exchange_ = std::make_unique<Exchange>();
    exchange_->client = peer_.address;
    deadline_ = Clock::now() + shared_.limits.header_timeout;
  }
  const size_t offered = exchange_->head_bytes + input_.size();
  const Result<bool> complete = exchange_->parser.read_head(input_);
  if (!complete.ok()) return refuse(refusal_for(complete.error()));
  exchange_->head_bytes = offered - input_.size();
  if (const size_t limit = shared_.limits.header_bytes;
      (*complete ? exchange_->head_bytes : offered) > limit) {
    return refuse(refusal(431, "head_too_large", text("the URL and headers exceed ", limit, " bytes")));
  }
  return *complete ? check_head() : Step();
}

Connection::Step Connection::check_head() {
  Exchange& exchange = *exchange_;
  exchange.client = forwarded_client(peer_.address, exchange.request.headers, shared_.trusted_proxies);
  exchange.request.peer = exchange.client.to_string();
  exchange.request.began = Clock::now();
  exchange.conditions = Conditions::of(exchange.request);
  if (is_logged(LogLevel::kDebug)) {
    exchange.summary = text(exchange.request.method, " /", join(exchange.request.path, "/"));
  }
  if (peer_.is_over_limit) {
    return refuse(try_later(503, "too_many_connections", "the server has all the connections that it allows",
                            std::chrono::seconds(5)));
  }
  const std::optional<uint64_t> length = exchange.framing.length;
  if (length > shared_.limits.body_bytes) return refuse(too_large(shared_.limits.body_bytes));
  if (length && *length <= kSmallBody) {
    admit({.max_bytes = kSmallBody});
    return {};
  }
  if (std::optional<Response> refused = check_rate()) return refuse(std::move(*refused));
  exchange.admitted = true;
  stage_ = Stage::kWaiting;
  return Need::kAdmission;
}

Connection::Step Connection::read_sized_body() {
  Body& body = *exchange_->body;
  const uint64_t missing = *exchange_->framing.length - body.size();
  if (missing == 0) return finish_request();

  Status kept;
  if (!input_.empty()) {
    const size_t used = std::min<uint64_t>(missing, input_.size());
    kept = body.append(bytes_of(input_).first(used));
    input_.erase(0, used);
  } else if (const std::span<std::byte> room = body.room(); !room.empty()) {
    const Transfer transfer = channel_.read(room);
    body.filled(transfer.bytes);
    return count(transfer);
  } else {
    const std::span scratch = std::span(shared_.scratch).first(std::min<uint64_t>(missing, kScratchBytes));
    const Transfer transfer = channel_.read(scratch);
    if (const Step blocked = count(transfer)) return blocked;
    kept = body.append(scratch.first(transfer.bytes));
  }
  return kept.ok() ? Step() : refuse(no_room(kept.error()));
}

Connection::Step Connection::read_chunked_body() {
  Exchange& exchange = *exchange_;
  std::string content;
  const Result<bool> complete = exchange.parser.read_chunks(input_, content);
  if (!complete.ok()) return refuse(refusal_for(complete.error()));
  if (content.size() > exchange.max_bytes - exchange.body->size())
    return refuse(too_large(exchange.max_bytes));
  if (const Status kept = exchange.body->append(bytes_of(content)); !kept.ok())
    return refuse(no_room(kept.error()));
  if (*complete) return finish_request();
  if (input_.size() > shared_.limits.header_bytes) {
    return refuse(refusal_for(invalid("a chunk's header, or the trailer, is too long")));
  }
  const Step blocked = read_input();
  if (blocked) input_.shrink_to_fit();
  return blocked;
}

Connection::Step Connection::finish_request() {
  Exchange& exchange = *exchange_;
  Result<SharedBytes> body = exchange.body->finish();
  exchange.body.reset();
  exchange.read_whole = true;
  if (!body.ok()) return refuse(no_room(body.error()));
  // A small request is refused only now, so that its connection can be kept.
  if (std::optional<Response> refused = exchange.admitted ? std::nullopt : check_rate()) {
    return refuse(std::move(*refused));
  }
  exchange.request.body = std::move(*body);
  stage_ = Stage::kWaiting;
  return Need::kResponse;
}

Connection::Step Connection::write() {
  Exchange& exchange = *exchange_;
  const Transfer transfer = channel_.write(std::span(exchange.output).subspan(exchange.pieces_sent));
  if (const Step blocked = count(transfer)) return blocked;
  for (size_t left = transfer.bytes; left > 0;) {
    SharedBytes& piece = exchange.output[exchange.pieces_sent];
    const size_t sent = std::min(left, piece.view.size());
    consume(piece, sent);
    left -= sent;
    if (piece.view.empty()) ++exchange.pieces_sent;
  }
  if (exchange.pieces_sent < exchange.output.size()) return {};
  if (stage_ == Stage::kReply) return finish_reply();
  begin_transfer(Stage::kBody);
  return {};
}

Connection::Step Connection::finish_reply() {
  const std::unique_ptr<Exchange> exchange = std::move(exchange_);
  since_ = Clock::now();
  if (!exchange->framing.keep_alive || shared_.draining) {
    channel_.end_writing();
    // Closing with bytes unread resets the connection, and the client may then never see the reply.
    stage_ = exchange->read_whole && input_.empty() ? Stage::kClosed : Stage::kLinger;
    deadline_ = since_ + kLingerSilence;
    return {};
  }
  stage_ = Stage::kHead;
  deadline_ = since_ + shared_.limits.idle_timeout;
  input_.shrink_to_fit();
  // The client has hardly had the reply, so a read now would be a wasted system call.
  if (input_.empty() && !channel_.has_buffered()) return Need::kReadable;
  return Need::kYield;
}

Connection::Step Connection::linger() {
  if (const Step blocked = count(channel_.read(shared_.scratch))) return blocked;
  deadline_ = std::min(Clock::now() + kLingerSilence, since_ + shared_.limits.stall_timeout);
  return {};
}

Connection::Step Connection::read_input() {
  const std::span room = std::span(shared_.scratch).first(stage_ == Stage::kHead ? kHeadRead : kSmallBody);
  const Transfer transfer = channel_.read(room);
  input_ += as_text(room.first(transfer.bytes));
  return count(transfer);
}

Connection::Step Connection::count(Transfer transfer) {
  if (transfer.block == Transfer::Block::kUntilReadable) return Need::kReadable;
  if (transfer.block == Transfer::Block::kUntilWritable) return Need::kWritable;
  if (transfer.block == Transfer::Block::kClosed) {
    stage_ = Stage::kClosed;
    return Need::kClose;
  }
  moved_ += transfer.bytes;
  if (stage_ == Stage::kBody || stage_ == Stage::kReply) {
    // The minimum speed: each byte moves the deadline on, but never past `stall_timeout` from now.
    const Limits& limits = shared_.limits;
    const std::chrono::microseconds earned(transfer.bytes * 1'000'000 /
                                           std::max(1U, limits.min_bytes_per_second));
    deadline_ = std::min(deadline_ + earned, Clock::now() + limits.stall_timeout);
  }
  return {};
}

void Connection::begin_transfer(Stage stage) {
  stage_ = stage;
  since_ = Clock::now();
  deadline_ = since_ + shared_.limits.stall_timeout;
}

Connection::Step Connection::refuse(Response response) {
  respond(std::move(response));
  return {};
}

std::optional<Response> Connection::check_rate() {
  const IpAddress& client = exchange_->client;
  if (client.is_loopback() && !shared_.limits.rate) return std::nullopt;
  const Clock::duration wait = shared_.rates.wait_for(client.subscriber(), Clock::now());
  if (wait == Clock::duration::zero()) return std::nullopt;
  log_event(LogLevel::kWarning, "rate_limited", {{"peer", exchange_->request.peer}});
  return try_later(429, "rate_limited", "too many requests from this address", wait);
}

}  // namespace redpoll::http
