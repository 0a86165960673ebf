// The admin routes that have a file of their own.
#pragma once

#include <cstdint>
#include <string_view>

#include "services/server/api/route.h"

namespace redpoll::admin {

Answer submit(const Call& call);
Answer download_model(const Call& call, ServedJob& job);
Answer metrics(const Call& call);

inline http::Response reply_with(const Tree& content, int status = 200) {
  return http::json_response(to_json(content), status);
}

/// Plain digits, as in a path or a query; the error calls them `what`.
Result<int64_t> parse_count(std::string_view digits, std::string_view what, int64_t least, int64_t most);

}  // namespace redpoll::admin
