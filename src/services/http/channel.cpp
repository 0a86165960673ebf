#include "services/http/channel.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

namespace redpoll::http {
namespace {

using Block = Transfer::Block;

Error tls_failure(const std::string& path, std::string_view what) {
  const unsigned long code = ERR_get_error();
  ERR_clear_error();
  if (ERR_SYSTEM_ERROR(code)) {
    return invalid(path, ": cannot read: ", std::generic_category().message(ERR_GET_REASON(code)));
  }
  const char* reason = ERR_reason_error_string(code);
  return invalid(path, ": ", what, reason == nullptr ? "" : text(" (", reason, ")"));
}

Transfer plain_outcome(ssize_t result, Block if_not_ready) {
  if (result > 0) return {static_cast<size_t>(result)};
  return {0, result < 0 && (errno == EAGAIN || errno == EINTR) ? if_not_ready : Block::kClosed};
}

}  // namespace

Result<TlsContext> load_certificate(const std::string& certificate, const std::string& key) {
  TlsContext context(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
  SSL_CTX* settings = context.get();
  if (settings == nullptr) return tls_failure(certificate, "TLS is not available");
  SSL_CTX_set_min_proto_version(settings, TLS1_2_VERSION);
  SSL_CTX_set_cipher_list(settings, "ECDHE+AESGCM:ECDHE+CHACHA20");
  SSL_CTX_set_options(settings, SSL_OP_NO_RENEGOTIATION);
  SSL_CTX_set_mode(settings, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE);
  SSL_CTX_set_read_ahead(settings, 1);
  // A device resumes by its ticket, and the server remembers nothing.
  SSL_CTX_set_session_cache_mode(settings, SSL_SESS_CACHE_OFF);
  SSL_CTX_set_num_tickets(settings, 1);
  // Otherwise a key with a passphrase would make the server wait at the terminal.
  SSL_CTX_set_default_passwd_cb(settings, [](char*, int, int, void*) { return -1; });

  if (SSL_CTX_use_certificate_chain_file(settings, certificate.c_str()) != 1) {
    return tls_failure(certificate, "expected a certificate chain in PEM");
  }
  if (SSL_CTX_use_PrivateKey_file(settings, key.c_str(), SSL_FILETYPE_PEM) != 1 ||
      SSL_CTX_check_private_key(settings) != 1) {
    return tls_failure(key, "expected the certificate's private key in PEM, with no passphrase");
  }
  return context;
}

Channel::Channel(int socket, const TlsContext& tls) : socket_(socket) {
  if (!tls) return;
  tls_ = SSL_new(tls.get());
  failed_ = tls_ == nullptr || SSL_set_fd(tls_, socket) != 1;
  if (!failed_) SSL_set_accept_state(tls_);
}

Channel::~Channel() { SSL_free(tls_); }

Transfer Channel::read(std::span<std::byte> room) {
  if (failed_) return {0, Block::kClosed};
  if (tls_ == nullptr)
    return plain_outcome(::recv(socket_, room.data(), room.size(), 0), Block::kUntilReadable);
  size_t count = 0;
  ERR_clear_error();
  const int result = SSL_read_ex(tls_, room.data(), room.size(), &count);
  return tls_outcome(result, count);
}

Transfer Channel::write(std::span<const SharedBytes> pieces) {
  if (tls_ != nullptr) {
    size_t count = 0;
    ERR_clear_error();
    const int result = SSL_write_ex(tls_, pieces[0].view.data(), pieces[0].view.size(), &count);
    return tls_outcome(result, count);
  }
  std::array<iovec, 16> vectors;
  msghdr message{};
  message.msg_iov = vectors.data();
  for (const SharedBytes& piece : pieces.first(std::min(pieces.size(), vectors.size()))) {
    vectors[message.msg_iovlen++] = {const_cast<std::byte*>(piece.view.data()), piece.view.size()};
  }
  return plain_outcome(::sendmsg(socket_, &message, 0), Block::kUntilWritable);
}

bool Channel::has_buffered() const { return tls_ != nullptr && SSL_has_pending(tls_) == 1; }

void Channel::end_writing() {
  if (tls_ != nullptr && SSL_is_init_finished(tls_) == 1) SSL_shutdown(tls_);
  SSL_free(std::exchange(tls_, nullptr));
  ::shutdown(socket_, SHUT_WR);
}

Transfer Channel::tls_outcome(int result, size_t bytes) const {
  if (result == 1) return {bytes};
  switch (SSL_get_error(tls_, result)) {
    case SSL_ERROR_WANT_READ: return {0, Block::kUntilReadable};
    case SSL_ERROR_WANT_WRITE: return {0, Block::kUntilWritable};
    default: return {0, Block::kClosed};
  }
}

}  // namespace redpoll::http
