// Bytes over a socket that never blocks, in the clear or by TLS. OpenSSL reads the socket itself and drops
// its buffers between requests, where Asio's TLS stream would keep 80 kB for each idle device.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>

#include "base/result.h"
#include "services/http/message.h"

struct ssl_ctx_st;
struct ssl_st;

namespace redpoll::http {

using TlsContext = std::shared_ptr<ssl_ctx_st>;

/// For TLS 1.2 and 1.3, from files in PEM.
Result<TlsContext> load_certificate(const std::string& certificate, const std::string& key);

/// The outcome of a read or write: how many bytes moved, or why none did.
struct Transfer {
  enum class Block : uint8_t { kNone, kUntilReadable, kUntilWritable, kClosed };

  size_t bytes = 0;
  Block block = Block::kNone;
};

class Channel {
 public:
  /// The socket stays the caller's. `tls` is null for plain HTTP; the handshake is part of the first reads.
  Channel(int socket, const TlsContext& tls);
  Channel(const Channel&) = delete;
  Channel& operator=(const Channel&) = delete;
  ~Channel();

  Transfer read(std::span<std::byte> room);
  /// Writes from the front of the pieces. If it blocks, the next call must have the same ones.
  Transfer write(std::span<const SharedBytes> pieces);

  /// Whether bytes have left the socket that `read` has not yet given.
  bool has_buffered() const;

  /// Tells the peer that no more will come. What is read after this is good only for throwing away.
  void end_writing();

 private:
  Transfer tls_outcome(int result, size_t bytes) const;

  int socket_;
  bool failed_ = false;
  ssl_st* tls_ = nullptr;
};

}  // namespace redpoll::http
