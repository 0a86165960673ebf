// Taking a device's update, masked or not.
#pragma once

#include "services/server/api/route.h"

namespace redpoll {

/// Whether the task is this device's, and is open or had an update refused, so that another could count.
bool awaits_update(const std::optional<TaskRow>& task, std::string_view device);

/// What a device is told of the result that it sent.
Answer receipt(const Reply& reply);

/// The most bytes that an update to this job can have.
uint64_t most_update_bytes(const JobPackage& package);

struct SentUpdate {
  std::string device;
  int64_t task = 0;
  int64_t bytes = 0;
  /// Gives those, or else the answer to the device. It is called again after each wait, so that an update
  /// that came in parts holds no memory meanwhile.
  std::function<std::variant<SharedBytes, Answer>(ServedJob&, Time now)> fetch;
};

/// Decodes the update and gives it to the coordinator. A masked one's seed is first checked by the unmasker.
Result<Answer> take_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Time now);

}  // namespace redpoll
