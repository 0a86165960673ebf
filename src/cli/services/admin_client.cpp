#include "cli/services/admin_client.h"

#include <thread>

#include "services/common/secrets.h"

namespace redpoll {

Result<AdminClient> AdminClient::create(const HttpClient::Options& options, const std::string& token_file,
                                        std::string_view given) {
  HttpClient http = RP_TRY(HttpClient::create(options));
  std::string token =
      RP_TRY(given.empty() ? find_token(token_file, "REDPOLL_ADMIN_TOKEN") : clean_token(given));
  if (token.empty()) {
    return invalid("this needs the server's admin token: set REDPOLL_ADMIN_TOKEN, or name its file with ",
                   "--token-file; a server that made its own wrote it to admin.token in its state folder");
  }
  return AdminClient(std::move(http), std::move(token));
}

Result<HttpReply> AdminClient::send(HttpRequest request) {
  return send_to("/v1/admin/jobs", std::move(request));
}

Result<bool> AdminClient::store_base(const std::string& sha256, Pieces base, std::chrono::seconds timeout) {
  constexpr std::string_view kRoot = "/v1/admin/bases/";
  const Tree found =
      RP_TRY(send_to(kRoot, {.path = sha256, .stall_timeout = timeout}).within("asking for the model's base"))
          .json();
  if (const bool* is_stored = found.find_as<bool>("stored"); is_stored != nullptr && *is_stored) return false;
  RP_TRY(send_to(kRoot, {.method = "PUT",
                         .path = sha256,
                         .headers = {{"Content-Type", "application/octet-stream"}},
                         .stall_timeout = timeout,
                         .large_body = std::move(base)})
             .within("sending the model's base"));
  return true;
}

Result<HttpReply> AdminClient::send_to(std::string_view root, HttpRequest request) {
  request.path.insert(0, root);
  request.headers.emplace_back("Authorization", "Bearer " + token_);
  HttpReply reply = RP_TRY(http_.send(request));
  if (reply.status >= 300) return error_in(reply);
  if (reply.cut) return *reply.cut;
  return reply;
}

Result<Tree> AdminClient::fetch_json(HttpRequest request) {
  return object_in(RP_TRY(send(std::move(request))));
}

Result<Tree> AdminClient::fetch_patiently(HttpRequest request) { return persist(std::move(request), false); }

Result<Tree> AdminClient::order(HttpRequest request) {
  request.headers.emplace_back("Idempotency-Key", random_hex(16));
  request.stall_timeout = std::chrono::minutes(10);  // for the server to try or to store a large model
  return persist(std::move(request), true);
}

Result<Tree> AdminClient::persist(HttpRequest request, bool is_order) {
  using namespace std::chrono_literals;
  // A server that is there and says "not now" soon either can, or needs its operator.
  constexpr std::chrono::seconds kMaxUnavailable = 10s;
  request.path.insert(0, "/v1/admin/jobs");
  request.headers.emplace_back("Authorization", "Bearer " + token_);
  std::optional<std::chrono::steady_clock::time_point> first_failure;
  for (std::chrono::milliseconds pause = 20ms;; pause = std::min(pause * 2, 1000ms)) {
    const Result<HttpReply> reply = http_.send(request);
    if (reply.ok() && reply->status < 300 && !reply->cut) return object_in(*reply);
    // It was there a moment ago, so an attempt whose reply was lost has deleted it. That may be a proxy's.
    if (reply.ok() && reply->status == 404 && request.method == "DELETE") return Tree();
    Error error = !reply.ok() ? reply.error() : reply->status >= 300 ? error_in(*reply) : *reply->cut;
    if (error.kind != ErrorKind::kIo || (!is_order && !first_failure && http_.was_unsent())) return error;
    const auto now = std::chrono::steady_clock::now();
    first_failure = first_failure.value_or(now);
    if (now - *first_failure > (reply.ok() && reply->status == 503 ? kMaxUnavailable : kMaxOutage)) {
      if (is_order) error.message += "; `redpoll job events` shows whether the order was carried out";
      return error;
    }
    std::this_thread::sleep_for(pause);
  }
}

Result<Tree> AdminClient::object_in(const HttpReply& reply) const {
  Tree tree = reply.json();
  if (tree.as<Tree::Table>() == nullptr)
    return invalid(server(), " does not answer as a Redpoll server does");
  return tree;
}

Error AdminClient::error_in(const HttpReply& reply) const {
  if (reply.status == 401) return invalid(server(), " refused the admin token as wrong (unauthorized)");
  Error error = reply.refusal();
  if (!error.message.empty()) return error;
  if (reply.status == 413) {
    return invalid("a proxy in front of ", server(), " refused the request as too large (HTTP 413), and the ",
                   "server did not get it; raise the proxy's limit for /v1/admin/, which in nginx is ",
                   "client_max_body_size, or give --server the address behind the proxy");
  }
  if (const std::optional<std::string_view> elsewhere = reply.header("location"))
    return invalid(server(), " redirects to ", quote(*elsewhere),
                   "; give --server the address that you mean");
  return {error.kind,
          text(server(), " answered with HTTP status ", reply.status, ", and not as a Redpoll server does")};
}

}  // namespace redpoll
