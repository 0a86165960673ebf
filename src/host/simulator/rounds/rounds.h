// Computes the updates that a round's timeline asks for, and closes the round with their sum.
#pragma once

#include <map>
#include <memory>

#include "host/simulator/rounds/timeline.h"
#include "host/simulator/rounds/workers.h"

namespace redpoll {

/// The private tensors of each device that has had an update accepted, by its index; and after them what
/// top-k has held back.
using OwnTensors = std::map<int64_t, std::shared_ptr<const NamedTensors>>;

/// What a device of the set-up's fleet is asked to do with a version.
Task task_for(const Setup& setup, const std::string& device, int64_t version,
              std::shared_ptr<const NamedTensors> weights, std::shared_ptr<const NamedTensors> own);

struct RoundOutcome {
  RoundPlan plan;
  std::optional<double> loss;  // the mean over its updates, by their examples; none under privacy
};

/// A round that fails, is cancelled or cannot close leaves the timeline and `own` as they were.
Result<RoundOutcome> run_round(const Setup& setup, Workers& workers, Timeline& timeline, OwnTensors& own);

}  // namespace redpoll
