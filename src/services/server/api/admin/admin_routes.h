// The operator's routes: those under /v1/admin/, and /metrics. docs/openapi.yaml describes them.
#pragma once

#include <vector>

#include "services/server/api/route.h"

namespace redpoll {

std::vector<Route> admin_routes();

namespace admin {

// The handlers that have a file of their own, and what they share. An error becomes a refusal.
Answer submit(const Call& call);
Answer look_for_base(const Call& call);
Answer put_base(const Call& call);
Answer download_model(const Call& call, ServedJob& job);
Answer show_offer(const Call& call, ServedJob& job);
Answer publish(const Call& call, ServedJob& job);
Answer set_revoked(const Call& call, ServedJob& job, bool revoked);
Answer list_settings(const Call& call, ServedJob& job);
Answer change_settings(const Call& call, ServedJob& job);
Answer roll_back(const Call& call, ServedJob& job);
Answer delete_ended(const Call& call, ServedJob& job);
Answer metrics(const Call& call);

inline http::Response reply_with(const Tree& content, int status = 200) {
  return http::json_response(to_json(content), status);
}

/// "latest", "best" or a number. Not found if there is no such version, or it is no longer kept.
Result<int64_t> version_named(ServedJob& job, const std::string& name);

/// Plain digits, as in a path or a query; the error calls them `what`.
Result<int64_t> parse_count(std::string_view digits, std::string_view what, int64_t min, int64_t max);

}  // namespace admin
}  // namespace redpoll
