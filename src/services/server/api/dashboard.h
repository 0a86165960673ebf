// The dashboard's files. They hold no data: the page gets that from the admin routes, with the token.
#pragma once

#include "services/http/message.h"

namespace redpoll {

/// Nothing if the path is none of theirs.
std::optional<http::Response> dashboard_file(const std::vector<std::string>& path);

}  // namespace redpoll
