// The handlers of FLARE's /result and /selection, for the table in routes.cpp.
#pragma once

#include "services/server/api/flare/call.h"

namespace redpoll::flare {

http::Admission admit_result(const Call& anonymous);
Result<Answer> post_result(const FlareCall& call);

/// A device's `device_selection_id`. It rises whenever one of the device's tasks begins or ends. The
/// simulator skips a device whose id is that of its last cookie, so a device whose result was lost asks
/// again.
int64_t selection_id(ServedJob& job, const std::string& device);

/// Keeps the simulator that this device belongs to, if any, from being forgotten.
void keep_simulator_alive(ServedJob& job, std::string_view device, Time now);

Result<Answer> get_selection(const FlareCall& call);

}  // namespace redpoll::flare
