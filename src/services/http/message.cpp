#include "services/http/message.h"

#include "device/protocol/json_messages.h"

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
  return json_response(protocol::encode(protocol::Refusal{std::move(reason), std::move(message)}), status);
}

}  // namespace redpoll::http
