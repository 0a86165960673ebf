// What rolling a job back, and reopening it, do to its state.
#include "host/coordinator/coordinator.h"

namespace redpoll {
namespace {

void drop_open_round(JobState& state, Time now) {
  state.round = {};
  state.largest_loss = {};
  state.sizes.round = {};
  state.last_outlier = {};
  state.is_sealed = state.refilling = false;
  state.failure.clear();
  state.last_progress = state.free_since = now;
}

}  // namespace

Changes Coordinator::roll_back(const Store& store, NamedTensors weights, const NamedTensors& latest,
                               Time now) const {
  Changes changes{.state = store.state()};
  JobState& state = changes.state;
  for (TaskRow& row : store.open_tasks(Time::max()))
    end_task(std::move(row), TaskState::kSurplus, now, changes);
  drop_open_round(state, now);
  // The bounds suit the weights that are given up, and may have been widened by what spoiled those.
  state.sizes = {};
  state.score_window = {};
  if (aggregation_.algorithm.start_afresh != nullptr) {
    // Its shared tensors count the fresh starts, and devices must see a count that they have never had.
    for (size_t i = 0; i < layout_.parts.size(); ++i) {
      if (layout_.parts[i].is_shared()) weights[i] = latest[i];
    }
    aggregation_.algorithm.start_afresh(weights);
  }
  changes.closing = {.weights = std::make_shared<NamedTensors>(std::move(weights)),
                     .time = now,
                     .server_state = std::make_shared<const ServerState>()};
  if (++state.version % evaluation_.every == 0 || is_over(state.phase)) state.scoring_taken = 0;
  return changes;
}

Changes Coordinator::reopen(const Store& store, Time now) const {
  Changes changes{.state = store.state()};
  drop_open_round(changes.state, now);
  changes.state.phase = Phase::kRunning;
  return changes;
}

}  // namespace redpoll
