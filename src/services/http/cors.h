// Cross-origin requests, as the Fetch standard has them.
#pragma once

#include "services/http/message.h"

namespace redpoll::http {

/// Of the page that made the request, unless that is the server's own or it came from none.
std::optional<std::string> foreign_origin(const Request& request);

/// The answer to a browser that asks whether it may make a device's requests.
Response preflight();

/// Lets pages of this origin read the response.
Response shared_with(const std::string& origin, Response response);

}  // namespace redpoll::http
