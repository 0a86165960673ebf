// The dashboard's files. They hold no data: the page gets that from the admin routes, with the token.
#pragma once

#include "services/http/message.h"

namespace redpoll {

/// The file at this path, if there is one.
std::optional<http::Response> dashboard_file(const std::vector<std::string>& path);

}  // namespace redpoll
