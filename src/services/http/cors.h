// Cross-origin resource sharing (CORS), by which a web page on another site can be a device.
#pragma once

#include "services/http/message.h"

namespace redpoll::http {

/// The origin of the page that made the request; nothing if that is the server's own, or no page made it.
std::optional<std::string> foreign_origin(const Request& request);

/// The answer to a preflight request from an origin that is allowed.
Response preflight();

/// Lets pages of this origin read the response.
Response shared_with(const std::string& origin, Response response);

}  // namespace redpoll::http
