// Taking a device's update, masked or not.
#pragma once

#include "services/server/api/route.h"

namespace redpoll {

/// Whether the task is this device's, and is open or had an update refused, so that another could count.
bool awaits_update(const std::optional<TaskRow>& task, std::string_view device);

/// What a device is told of the result that it sent.
Answer receipt(const Reply& reply);

struct SentUpdate {
  std::string device;
  int64_t task = 0;
  SharedBytes body;
};

/// Decodes the update and gives it to the coordinator. A masked one's seed is first checked by the unmasker.
Result<Answer> take_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Time now);

}  // namespace redpoll
