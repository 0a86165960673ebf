#include "services/server/server_tokens.h"

#include "base/files.h"
#include "services/common/log.h"
#include "services/common/secrets.h"

namespace redpoll {
namespace {

// `kind` names its setting and its log event. With an empty `path`, none is made or taken from the store.
Result<std::string> token_hash(Jobs& jobs, const Transaction& transaction, std::string_view kind,
                               const std::string& given, const std::string& path) {
  const std::string setting = text(kind, "_token_hash");
  std::string stored = jobs.setting(setting).value_or("");
  if (!given.empty() || path.empty()) {
    // The token that this one replaces may have leaked, so a later start must not bring it back.
    if (!stored.empty() && !secret_matches(given, stored)) Jobs::put_setting(transaction, setting, "");
    return given.empty() ? "" : hash_secret(given);
  }
  if (!stored.empty()) return stored;
  std::string hash = RP_TRY(make_token(path, text(kind, "_token_written")));
  Jobs::put_setting(transaction, setting, hash);
  return hash;
}

}  // namespace

// The file comes first: after a crash between the two, the next start simply makes another.
Result<std::string> make_token(const std::string& path, std::string_view event) {
  const std::string token = new_secret();
  RP_TRY(write_file(path, bytes_of(token + "\n"), Readers::kOwner));
  log_event(LogLevel::kInfo, event, {{"file", path}});
  return hash_secret(token);
}

Result<OperatorTokens> store_operator_tokens(Jobs& jobs, const Transaction& transaction,
                                             const ServeOptions& options, const ServerFolder& folder) {
  OperatorTokens tokens;
  tokens.admin_hash =
      RP_TRY(token_hash(jobs, transaction, "admin", options.admin_token, folder.admin_token()));
  tokens.read_only_hash = RP_TRY(token_hash(jobs, transaction, "read_only", options.read_only_token,
                                            options.admin_token.empty() ? folder.read_only_token() : ""));
  if (tokens.admin_hash == tokens.read_only_hash)
    return invalid("the read-only token is the admin token, and so could do everything; choose another");
  return tokens;
}

}  // namespace redpoll
