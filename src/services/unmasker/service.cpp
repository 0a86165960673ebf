#include "services/unmasker/service.h"

#include <charconv>

#include "base/files.h"
#include "services/common/log.h"
#include "services/common/secrets.h"
#include "services/common/state_folder.h"
#include "services/common/worker.h"
#include "services/sql/database_files.h"
#include "services/unmasker/vault.h"

namespace redpoll::unmasker {
namespace {

constexpr const char* kTokenFile = "/server.token";

std::string vault_in(const std::string& state) { return state + "/unmasker.db"; }

http::Response refusal_of(const Objection& objection) {
  log_event(LogLevel::kWarning, objection.reason, {{"detail", objection.message}});
  return http::refusal(409, objection.reason, objection.message);
}

class Service final : public http::Handler {
 public:
  Service(Vault vault, std::string token_hash)
      : vault_(std::move(vault)), token_hash_(std::move(token_hash)) {}

  void admit(const http::Request& head, std::function<void(http::Admission)> decide) override {
    decide({.max_bytes = kMaxRequestBytes, .refusal = check_route_and_token(head)});
  }

  void handle(http::Request request, http::Respond respond) override {
    if (request.method == "GET" && request.path == Path{"healthz"})
      return worker_.post([this, respond = std::move(respond)] { respond(health()); });
    if (std::optional<http::Response> refusal = check_route_and_token(request))
      return respond(std::move(*refusal));
    worker_.post([this, request = std::move(request), respond = std::move(respond)] {
      try {
        const Result<http::Response> response = answer(request);
        respond(response.ok() ? *response : http::refusal_for(response.error()));
      } catch (const std::bad_alloc&) {
        respond(http::refusal_for({ErrorKind::kIo, "the unmasker is out of memory"}));
      }
    });
  }

 private:
  using Path = std::vector<std::string>;

  std::optional<http::Response> check_route_and_token(const http::Request& request) const {
    const Path& path = request.path;
    if (request.method != "POST" || path.size() != 2 || (path[0] != "v1" && path[0] != "v2") ||
        (path[1] != "check" && path[1] != "release" && path != Path{"v2", "forget"}))
      return http::refusal(404, "no_such_route", "this is an unmasker, which has no such route");
    if (secret_matches(bearer_of(request), token_hash_)) return std::nullopt;
    log_event(LogLevel::kWarning, "unauthorized", {{"peer", request.peer}});
    return http::refusal(401, "unauthorized",
                         "it needs its token, in REDPOLL_UNMASKER_TOKEN or --unmasker-token-file");
  }

  // Anyone may ask, so the cause is left to the log.
  http::Response health() {
    const Status status = vault_.check_storage();
    if (status.ok()) return http::json_response(R"({"status":"ok"})");
    log_event(LogLevel::kError, "storage_failed", {{"error", status.error().message}});
    return http::refusal_for({ErrorKind::kIo, "the unmasker cannot store anything"});
  }

  Result<http::Response> answer(const http::Request& request) {
    SeedRequest seeds_request = RP_TRY(decode_request(as_text(request.body.view)));
    if (request.path[1] == "forget")
      return forget(seeds_request.terms, request.argument("rounds").value_or(""));
    if (const std::optional<Objection> objection = vault_.objection_to(seeds_request.terms))
      return refusal_of(*objection);
    return request.path[1] == "check" ? check(seeds_request) : release(std::move(seeds_request));
  }

  Result<http::Response> check(const SeedRequest& seeds_request) {
    Tree::List verdicts;
    for (const std::optional<Objection>& objection : RP_TRY(vault_.check(seeds_request)))
      verdicts.push_back(
          objection ? Tree(Tree::Table{{"reason", objection->reason}, {"message", objection->message}})
                    : Tree());
    return http::json_response(to_json(Tree::Table{{"objections", std::move(verdicts)}}));
  }

  Result<http::Response> release(SeedRequest seeds_request) {
    Tree::Table fields{{"job_id", seeds_request.terms.job_id}, {"tasks", seeds_request.seeds.size()}};
    auto outcome = RP_TRY(vault_.release(std::move(seeds_request)));
    if (const auto* objection = std::get_if<Objection>(&outcome)) return refusal_of(*objection);
    log_event(LogLevel::kInfo, "released", std::move(fields));
    const auto sum = std::make_shared<const std::vector<int64_t>>(std::get<0>(std::move(outcome)));
    return http::Response{.content_type = "application/octet-stream",
                          .body = {{std::as_bytes(std::span(*sum)), sum}}};
  }

  Result<http::Response> forget(const MaskingTerms& terms, std::string_view written) {
    int64_t rounds = -1;
    const char* end = written.data() + written.size();
    if (std::from_chars(written.data(), end, rounds).ptr != end || rounds < 0)
      return invalid("the argument 'rounds' should be a whole number, 0 or more");
    RP_TRY(vault_.forget(terms, rounds));
    return http::json_response("{}");
  }

  Vault vault_;
  std::string token_hash_;
  BackgroundWorker worker_;  // the only user of the vault
};

// A token is made only after the key, so a folder with a token never gets a new key.
Result<Vault> open_vault(const StateFolder& folder, Vault::Demands demands) {
  return Vault::open(vault_in(folder.path()), demands,
                     is_there(folder.path() + kTokenFile) ? Access::kResume : Access::kServe);
}

// The token is made with the key, so that both can be handed over before the first start.
Result<std::string> stored_token(const StateFolder& folder) {
  const std::string path = folder.path() + kTokenFile;
  if (!is_there(path)) RP_TRY(write_file(path, bytes_of(new_secret() + "\n"), Readers::kOwner));
  return read_token_file(path);
}

}  // namespace

Result<std::string> public_key(const std::string& state) {
  if (is_there(vault_in(state))) {
    RP_TRY(DatabaseFiles(vault_in(state)).keep_private());
    return RP_TRY(Vault::open(vault_in(state), {}, Access::kSnapshot)).public_key();
  }
  const StateFolder folder = RP_TRY(StateFolder::open(state, {kTokenFile}));
  const Vault vault = RP_TRY(open_vault(folder, {}));
  RP_TRY(stored_token(folder));
  return vault.public_key();
}

Status run(Options options) {
  const StateFolder folder = RP_TRY(StateFolder::open(options.state, {kTokenFile}));
  options.http.spool = options.state;
  const std::unique_ptr<http::Server> server = RP_TRY(http::Server::listen(options.http));
  Vault vault = RP_TRY(open_vault(folder, {options.min_threshold, options.min_noise}));
  const std::string token = RP_TRY(options.token.empty() ? stored_token(folder) : clean_token(options.token));
  log_event(LogLevel::kInfo, "listening", {{"url", server->url()}, {"public_key", vault.public_key()}});
  Service service(std::move(vault), hash_secret(token));
  return server->run(service);
}

}  // namespace redpoll::unmasker
