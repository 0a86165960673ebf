// /selection, without which FLARE's simulator asks for no task. It is advice, and reserves nothing.
#pragma once

#include "services/server/api/flare/call.h"

namespace redpoll::flare {

/// It rises whenever one of the device's tasks begins or ends. The simulator passes over a device whose id
/// is that of its last cookie, so a device whose result was lost asks again.
int64_t selection_id(ServedJob& job, const std::string& device);

/// Keeps the simulator that this device belongs to, if any, from being forgotten.
void hear_from(ServedJob& job, std::string_view device, Time now);

Result<Answer> get_selection(const Visit& visit);

}  // namespace redpoll::flare
