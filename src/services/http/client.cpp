#include "services/http/client.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/server_url.h"

namespace redpoll {
namespace {

constexpr std::chrono::seconds kConnectTimeout{10};

/// What libcurl's callbacks see of one request.
struct CurlTransfer {
  const HttpRequest& request;
  const std::function<bool()>& cancelled;
  CURL* handle;
  HttpReply reply;
  bool too_large = false;
  Pieces unsent = request.large_body;
  size_t next_piece = 0;
  int attempts = 0;
};

size_t give_body(char* room, size_t /*one*/, size_t size, void* context) noexcept {
  CurlTransfer& transfer = *static_cast<CurlTransfer*>(context);
  for (; transfer.next_piece < transfer.unsent.size(); ++transfer.next_piece) {
    SharedBytes& piece = transfer.unsent[transfer.next_piece];
    if (piece.view.empty()) continue;
    const size_t count = std::min(size, piece.view.size());
    std::memcpy(room, piece.view.data(), count);
    consume(piece, count);
    return count;
  }
  return 0;
}

// libcurl starts again if a connection that it had kept turns out to be closed.
int rewind_body(void* context, curl_off_t offset, int /*origin*/) noexcept {
  CurlTransfer& transfer = *static_cast<CurlTransfer*>(context);
  if (offset != 0) return CURL_SEEKFUNC_CANTSEEK;
  std::ranges::copy(transfer.request.large_body, transfer.unsent.begin());
  transfer.next_piece = 0;
  return CURL_SEEKFUNC_OK;
}

int count_attempt(void* context, char* /*to*/, char* /*from*/, int /*to_port*/, int /*from_port*/) noexcept {
  CurlTransfer& transfer = *static_cast<CurlTransfer*>(context);
  return ++transfer.attempts > 1 && transfer.request.is_sent_once ? CURL_PREREQFUNC_ABORT
                                                                  : CURL_PREREQFUNC_OK;
}

bool is_answered_with_200(CURL* handle) {
  long status = 0;  // NOLINT(google-runtime-int): libcurl's numbers are longs
  return curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status) == CURLE_OK && status == 200;
}

size_t take_body(char* bytes, size_t /*one*/, size_t count, void* context) noexcept {
  CurlTransfer& transfer = *static_cast<CurlTransfer*>(context);
  Bytes& body = transfer.reply.body;
  const ByteView part = bytes_of({bytes, count});
  try {
    if (transfer.request.sink && is_answered_with_200(transfer.handle)) {
      transfer.request.sink(part);
      return count;
    }
    if (count <= transfer.request.max_reply_bytes - body.size()) {
      body.insert(body.end(), part.begin(), part.end());
      return count;
    }
  } catch (const std::bad_alloc&) {
    // Too large for this machine, if not for the limit.
  }
  transfer.too_large = true;
  return 0;
}

int ask_to_stop(void* context, curl_off_t /*to_get*/, curl_off_t /*got*/, curl_off_t /*to_send*/,
                curl_off_t /*sent*/) {
  const CurlTransfer& transfer = *static_cast<CurlTransfer*>(context);
  return transfer.cancelled && transfer.cancelled() ? 1 : 0;
}

http::Fields headers_of(CURL* handle) {
  http::Fields fields;
  for (curl_header* header = nullptr;
       (header = curl_easy_nextheader(handle, CURLH_HEADER, -1, header)) != nullptr;)
    http::add_header(fields, header->name, header->value);
  return fields;
}

using HeaderList = std::unique_ptr<curl_slist, void (*)(curl_slist*)>;

Result<HeaderList> list_of(const http::Fields& headers) {
  HeaderList list(nullptr, curl_slist_free_all);
  for (const auto& [name, value] : headers) {
    const std::string line = text(name, ": ", value);
    if (std::ranges::any_of(line, [](unsigned char character) { return character < ' '; }))
      return invalid("the header ", quote(name), " has a control character");
    curl_slist* head = curl_slist_append(list.get(), line.c_str());
    if (head == nullptr) return Error{ErrorKind::kIo, "out of memory"};
    if (!list) list.reset(head);
  }
  return list;
}

Error explain(CURLcode code, const std::string& server, std::string_view detail) {
  switch (code) {
    case CURLE_ABORTED_BY_CALLBACK: return {ErrorKind::kCancelled, "interrupted"};
    case CURLE_COULDNT_CONNECT:
      return {ErrorKind::kIo, text("cannot connect to ", server, "; is `redpoll serve` running there?")};
    case CURLE_PEER_FAILED_VERIFICATION:
      return invalid(server, ": its certificate is not trusted (", detail,
                     "); for a private authority, name its certificate with --ca-file");
    case CURLE_SSL_CACERT_BADFILE: return invalid("--ca-file needs a file of certificates in PEM: ", detail);
    case CURLE_SSL_CONNECT_ERROR:
      return {ErrorKind::kIo,
              text(server, ": TLS failed (", detail, "); a server without it has an http:// URL")};
    case CURLE_GOT_NOTHING: {
      const char* hint = server.starts_with("http:") ? "; a server with TLS has an https:// URL" : "";
      return {ErrorKind::kIo, text(server, ": ", detail, hint)};
    }
    default: return {ErrorKind::kIo, text(server, ": ", detail)};
  }
}

std::optional<std::string> part_of(CURLU* url, CURLUPart which) {
  char* characters = nullptr;
  if (curl_url_get(url, which, &characters, 0) != CURLUE_OK) return std::nullopt;
  std::string part = characters;
  curl_free(characters);
  return part;
}

}  // namespace

Tree HttpReply::json() const {
  Result<Tree> tree = parse_json(as_text(body), body.size());
  return tree.ok() ? std::move(*tree) : Tree();
}

Error HttpReply::refusal() const {
  Result<Tree> tree = parse_json(as_text(body));
  return {status >= 500 || status == 429 ? ErrorKind::kIo : ErrorKind::kInvalid,
          std::string(tree.ok() ? (*tree)["error"].optional_string("message") : "")};
}

Result<HttpClient> HttpClient::create(Options options) {
  HttpClient client(std::move(options));
  RP_TRY(client.read_url());
  client.handle_ = {curl_easy_init(), curl_easy_cleanup};
  if (!client.handle_) return Error{ErrorKind::kIo, "libcurl cannot start"};
  return client;
}

// libcurl's own parser reads it, so that the host which is checked is the one that libcurl will connect to.
// No error quotes the URL, which may hold a password.
Status HttpClient::read_url() {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> url(curl_url(), curl_url_cleanup);
  const bool parsed = url && curl_url_set(url.get(), CURLUPART_URL, options_.server.c_str(), 0) == CURLUE_OK;
  const std::optional<std::string> scheme = parsed ? part_of(url.get(), CURLUPART_SCHEME) : std::nullopt;
  if (scheme != "http" && scheme != "https")
    return invalid(
        "--server takes a URL that starts with http:// or https://, such as http://127.0.0.1:4321");
  for (const CURLUPart extra : {CURLUPART_USER, CURLUPART_QUERY, CURLUPART_FRAGMENT}) {
    if (part_of(url.get(), extra))
      return invalid("--server takes a URL without a user, a query or a fragment");
  }
  options_.server = part_of(url.get(), CURLUPART_URL).value_or("");
  while (options_.server.ends_with('/')) options_.server.pop_back();
  is_loopback_ = is_loopback_url(options_.server);
  return check_server_url(options_.server, options_.allow_plain_http);
}

Result<HttpReply> HttpClient::send(const HttpRequest& request) {
  const HeaderList headers = RP_TRY(list_of(request.headers));
  CurlTransfer transfer{.request = request, .cancelled = options_.cancelled, .handle = handle_.get()};
  std::array<char, CURL_ERROR_SIZE> detail{};
  CURL* handle = handle_.get();
  CURLcode code = CURLE_OK;
  // NOLINTBEGIN(google-runtime-int): libcurl's numbers are longs
  const auto set = [&](CURLoption option, auto value) {
    if (code == CURLE_OK) code = curl_easy_setopt(handle, option, value);
  };
  set(CURLOPT_URL, (options_.server + request.path).c_str());
  set(CURLOPT_PROTOCOLS_STR, "http,https");
  set(CURLOPT_PATH_AS_IS, 1L);
  set(CURLOPT_USERAGENT, "redpoll");
  set(CURLOPT_NOSIGNAL, 1L);
  set(CURLOPT_TCP_KEEPALIVE, 1L);
  // A proxy from the environment could not reach this machine's own server, and would see its tokens.
  if (is_loopback_) set(CURLOPT_PROXY, "");
  set(CURLOPT_SUPPRESS_CONNECT_HEADERS, 1L);
  if (!options_.ca_file.empty()) {
    set(CURLOPT_CAINFO, options_.ca_file.c_str());
    set(CURLOPT_CAPATH, static_cast<const char*>(nullptr));
  }
  set(CURLOPT_CONNECTTIMEOUT, static_cast<long>(kConnectTimeout.count()));
  set(CURLOPT_LOW_SPEED_LIMIT, 1L);
  set(CURLOPT_LOW_SPEED_TIME, static_cast<long>(request.stall_timeout.count()));
  if (!request.large_body.empty()) {
    set(CURLOPT_UPLOAD, 1L);
    set(CURLOPT_INFILESIZE_LARGE, static_cast<curl_off_t>(total_size(request.large_body)));
    set(CURLOPT_UPLOAD_BUFFERSIZE, 1L << 20);
    set(CURLOPT_READFUNCTION, give_body);
    set(CURLOPT_READDATA, &transfer);
    set(CURLOPT_SEEKFUNCTION, rewind_body);
    set(CURLOPT_SEEKDATA, &transfer);
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  } else if (request.method != "GET") {
    set(CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.body.size()));
    set(CURLOPT_POSTFIELDS, request.body.empty() ? "" : as_text(request.body).data());
    set(CURLOPT_CUSTOMREQUEST, request.method.c_str());
  }
  set(CURLOPT_HTTPHEADER, headers.get());
  set(CURLOPT_ERRORBUFFER, detail.data());
  set(CURLOPT_WRITEFUNCTION, take_body);
  set(CURLOPT_WRITEDATA, &transfer);
  set(CURLOPT_XFERINFOFUNCTION, ask_to_stop);
  set(CURLOPT_XFERINFODATA, &transfer);
  set(CURLOPT_NOPROGRESS, 0L);
  set(CURLOPT_PREREQFUNCTION, count_attempt);
  set(CURLOPT_PREREQDATA, &transfer);
  if (code == CURLE_OK) code = curl_easy_perform(handle);
  long status = 0;
  // NOLINTEND(google-runtime-int)
  curl_easy_getinfo(handle, CURLINFO_RESPONSE_CODE, &status);
  was_unsent_ =
      transfer.attempts == 0 && (code == CURLE_COULDNT_CONNECT || code == CURLE_COULDNT_RESOLVE_HOST);
  transfer.reply.status = static_cast<int>(status);
  transfer.reply.headers = headers_of(handle);
  // It forgets the pointers into this call, and keeps the connection.
  curl_easy_reset(handle);

  if (transfer.attempts > 1 && request.is_sent_once)
    return Error{ErrorKind::kIo, text(options_.server, ": the connection was cut")};
  if (transfer.too_large)
    return invalid(options_.server, ": its reply is too large; the limit is ", request.max_reply_bytes,
                   " bytes");
  if (code != CURLE_OK) {
    // Whether a server that hangs up unasked is seen to close or to reset is a matter of timing.
    const bool is_unanswered = code == CURLE_RECV_ERROR && status == 0;
    Error failure = explain(is_unanswered ? CURLE_GOT_NOTHING : code, options_.server,
                            detail[0] != 0 ? detail.data() : curl_easy_strerror(code));
    if (status < 200) return failure;
    transfer.reply.cut = std::move(failure);
  }
  return std::move(transfer.reply);
}

}  // namespace redpoll
