#include "cli/services/admin_client.h"

#include <cstdlib>

#include "cli/output/entries.h"
#include "services/common/tokens.h"

namespace redpoll {
namespace {

Result<std::string> admin_token(const JobOptions& options) {
  if (!options.token_file.empty()) return read_token_file(options.token_file);
  const char* given = std::getenv("REDPOLL_ADMIN_TOKEN");
  if (given != nullptr && *given != 0) return clean_token(given).within("REDPOLL_ADMIN_TOKEN");
  return invalid("this needs the server's admin token: set REDPOLL_ADMIN_TOKEN, or name its file with ",
                 "--token-file; a server that made its own wrote it to admin.token in its state folder");
}

Tree json_in(const HttpReply& reply) {
  Result<Tree> tree = parse_json(as_text(reply.body), reply.body.size());
  return tree.ok() ? std::move(*tree) : Tree();
}

}  // namespace

Result<AdminClient> AdminClient::create(const JobOptions& options) {
  HttpClient http = RP_TRY(HttpClient::create(
      {.server = options.server, .ca_file = options.ca_file, .allow_plain_http = options.allow_plain_http}));
  std::string token = RP_TRY(admin_token(options));
  return AdminClient(std::move(http), std::move(token));
}

Result<HttpReply> AdminClient::send(HttpRequest request) {
  request.path.insert(0, "/v1/admin/jobs");
  request.headers.emplace_back("Authorization", "Bearer " + token_);
  HttpReply reply = RP_TRY(http_.send(request));
  if (reply.status >= 300) return error_in(reply);
  if (reply.cut) return *reply.cut;
  return reply;
}

Result<Tree> AdminClient::ask(HttpRequest request) {
  Tree tree = json_in(RP_TRY(send(std::move(request))));
  if (tree.as<Tree::Table>() == nullptr)
    return invalid(server(), " does not answer as a Redpoll server does");
  return tree;
}

Error AdminClient::error_in(const HttpReply& reply) const {
  if (reply.status == 401) return invalid(server(), " refused the admin token as wrong (unauthorized)");
  const ErrorKind kind = reply.status >= 500 || reply.status == 429 ? ErrorKind::kIo : ErrorKind::kInvalid;
  const std::string message = words_at(tree_at(json_in(reply), "error"), "message");
  if (!message.empty()) return {kind, message};
  if (const std::optional<std::string_view> elsewhere = reply.header("location"))
    return invalid(server(), " redirects to ", quote(*elsewhere),
                   "; give --server the address that you mean");
  return {kind,
          text(server(), " answered with HTTP status ", reply.status, ", and not as a Redpoll server does")};
}

}  // namespace redpoll
