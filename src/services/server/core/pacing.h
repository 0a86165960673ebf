// How long a waiting device is told to stay away.
#pragma once

#include "base/random.h"
#include "host/coordinator/store.h"

namespace redpoll {

/// Back-pressure on devices that are told to wait, so that their retries cannot swamp the server.
class Pacing {
 public:
  /// Counts one reply of "wait", and gives its wait: under a second on a quiet server, and longer the more
  /// devices are asking.
  Duration next_wait(Time now);

 private:
  /// Replies a second, lately.
  double rate(Time now) const;

  Random jitter_{RandomKey()};
  double recent_ = 0;  // replies, each fading with its age
  Time last_{};
};

}  // namespace redpoll
