// Getting a fresh token from the app, and what follows when the server refuses one.
#include <algorithm>

#include "device/runner/machine.h"

namespace redpoll::sdk {
namespace {

// In a row, with no progress between. The server may have forgotten the credential, so it is offered again.
constexpr int64_t kMaxJoins = 3;
// About twenty seconds, for an app or a provider that is late with the next JWT.
constexpr int64_t kMaxFreshTokens = 8;

}  // namespace

Status check_token(std::string_view token) {
  if (std::ranges::all_of(token, [](char character) { return character > ' ' && character <= '~'; }))
    return {};
  return invalid("the token has a space, or a character that no token has");
}

// Each request to join gets a token of its own, since the last may have expired during a wait.
bool Runner::Machine::needs_token() const {
  return step_ == Step::kJoin && options_.fresh_token && !has_fresh_token_;
}

void Runner::Machine::fetch_token() {
  Result<std::string> token = options_.fresh_token();
  if (abort.triggered()) return;
  if (token.ok()) {
    token->erase(token->find_last_not_of(" \t\r\n") + 1);
    if (const Status valid = token->empty() ? invalid("it is empty") : check_token(*token); !valid.ok())
      token = valid.error();
  }
  if (token.ok()) {
    options_.token = std::move(*token);
    has_fresh_token_ = true;
    return;
  }
  const Error error = token.error().within("the app gave no token");
  error.kind == ErrorKind::kIo ? schedule_retry({Verdict::kUnavailable, error.message})
                               : join_again(error, true);
}

void Runner::Machine::handle_refused_token(const Verdict& verdict) {
  // Only a JWT is likely to be another one soon. The token is empty until this run has needed one.
  const bool is_jwt = options_.token.empty() || std::ranges::count(options_.token, '.') == 2;
  join_again(invalid("the server refused this device's token: ", verdict.message), is_jwt);
}

void Runner::Machine::join_again(const Error& cause, bool may_pass) {
  // A scheduled run may be a new runner each time, which would never reach the limit. An app waits for a
  // fetch.
  const bool is_patient = may_pass && options_.fresh_token && !tasks_before_ && !options_.only_fetches;
  if (++joins_ >= (is_patient ? kMaxFreshTokens : kMaxJoins) || (!is_patient && step_ == Step::kJoin))
    return fail(cause);
  step_ = Step::kJoin;
  if (!is_patient || joins_ == 1) return;
  warn(cause);
  pause(back_off(joins_), "token");
}

}  // namespace redpoll::sdk
