// What a job with `[flare]` keeps in memory between requests. All of it can be made again from the store.
#pragma once

#include <map>

#include "base/random.h"
#include "host/coordinator/store.h"
#include "services/sql/database.h"

namespace redpoll::flare {

class ModelEncoder;
class Payload;

/// One of FLARE's device simulators. Its devices are "prefix#0" and so on.
struct Simulator {
  std::string prefix;
  int64_t devices = 0;
  Time heard{};
};

struct Simulators {
  std::vector<Simulator> all;
  int64_t amendments = -1;  // the job's, when they were read
  Random random{RandomKey(static_cast<uint64_t>(wall_time().count()))};
};

struct State {
  std::shared_ptr<ModelEncoder> encoder;
  std::map<int64_t, std::shared_ptr<Payload>> payloads;  // recent versions of the model, encoded
  int64_t started = -1;                                  // the latest version that the observer has seen
  Simulators simulators;
};

}  // namespace redpoll::flare
