// Who may use the operator's routes: the admin token all of them, and the read-only token those that the
// dashboard and a scraper of metrics read.
#pragma once

#include "services/server/api/route.h"

namespace redpoll {

struct OperatorTokens {
  std::string admin_hash;
  std::string read_only_hash;  // empty if the server has no such token

  /// The refusal for a request that may not use this route. Any thread may call it.
  std::optional<http::Response> check(const Route& route, const http::Request& request) const;
};

/// GET /v1/admin/access, which tells a caller which of the two tokens it has.
Route access_route(const OperatorTokens& tokens);

}  // namespace redpoll
