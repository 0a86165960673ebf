// Taking a device's update, masked or not.
#pragma once

#include "services/server/api/route.h"

namespace redpoll {

/// What a device is told of the result that it sent.
Answer receipt(const Reply& reply);

struct SentUpdate {
  std::string device;
  int64_t task = 0;
  http::SharedBytes body;
};

Result<Answer> take_update(Jobs& jobs, ServedJob& job, const SentUpdate& sent, Time now);

}  // namespace redpoll
