#include "services/http/cors.h"

namespace redpoll::http {

std::optional<std::string> foreign_origin(const Request& request) {
  const std::optional<std::string_view> origin = request.header("origin");
  if (!origin || origin->ends_with(text("://", request.header("host").value_or("")))) return std::nullopt;
  return std::string(*origin);
}

Response preflight() {
  return {.status = 204,
          .headers = {{"Access-Control-Allow-Methods", "GET, POST, PUT"},
                      {"Access-Control-Allow-Headers", "Authorization, Content-Type, Range, If-Range"},
                      {"Access-Control-Max-Age", "600"}}};
}

Response shared_with(const std::string& origin, Response response) {
  response.headers.insert(response.headers.end(),
                          {{"Access-Control-Allow-Origin", origin},
                           {"Access-Control-Expose-Headers", "Retry-After, Content-Range"},
                           {"Vary", "Origin"}});
  return response;
}

}  // namespace redpoll::http
