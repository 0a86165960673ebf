// The operator's routes: those under /v1/admin/, and /metrics. docs/openapi.yaml describes them.
#pragma once

#include <vector>

#include "services/server/api/route.h"

namespace redpoll {

std::vector<Route> admin_routes();

}  // namespace redpoll
