#include "services/http/message.h"

#include <algorithm>
#include <cctype>

#include "base/tree.h"

namespace redpoll::http {
namespace {

std::optional<std::string_view> first_of(const Fields& fields, std::string_view name) {
  for (const auto& [key, value] : fields) {
    if (key == name) return value;
  }
  return std::nullopt;
}

}  // namespace

SharedBytes share(Bytes bytes) {
  auto owner = std::make_shared<const Bytes>(std::move(bytes));
  return {*owner, owner};
}

SharedBytes share(std::string letters) {
  auto owner = std::make_shared<const std::string>(std::move(letters));
  return {bytes_of(*owner), owner};
}

std::optional<std::string_view> Request::header(std::string_view name) const {
  return first_of(headers, name);
}

std::optional<std::string_view> Request::argument(std::string_view name) const {
  return first_of(query, name);
}

Response json_response(std::string json, int status) {
  return {.status = status, .body = {share(std::move(json))}};
}

Response refusal(int status, std::string reason, std::string message) {
  const Tree error = Tree::Table{{"reason", std::move(reason)}, {"message", std::move(message)}};
  Response response = json_response(to_json(Tree::Table{{"error", error}}), status);
  if (status == 401) response.headers.emplace_back("WWW-Authenticate", "Bearer");
  return response;
}

Response refusal_for(const Error& error) {
  switch (error.kind) {
    case ErrorKind::kInvalid: return refusal(400, "malformed", error.message);
    case ErrorKind::kNotFound: return refusal(404, "not_found", error.message);
    case ErrorKind::kUnsupported: return refusal(422, "unsupported", error.message);
    default: break;
  }
  Response response = refusal(503, "unavailable", error.message);
  response.headers.emplace_back("Retry-After", "1");
  return response;
}

std::string_view bearer_of(const Request& request) {
  constexpr std::string_view kScheme = "bearer ";
  std::string_view value = request.header("authorization").value_or("");
  const auto lower = [](unsigned char letter) { return std::tolower(letter); };
  if (!std::ranges::equal(value.substr(0, kScheme.size()), kScheme, {}, lower)) return {};
  value.remove_prefix(kScheme.size());
  while (value.starts_with(' ')) value.remove_prefix(1);
  return value;
}

}  // namespace redpoll::http
