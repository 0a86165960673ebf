// /result: from a FLARE device's report to an event for the coordinator, and back.
#pragma once

#include "services/server/api/flare/call.h"

namespace redpoll::flare {

http::Admission admit_result(const Call& call);
Result<Answer> post_result(const Visit& visit);

}  // namespace redpoll::flare
