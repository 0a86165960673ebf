#include "host/simulator/rounds/selection.h"

#include "base/map_each.h"

namespace redpoll {

Result<NamedTensors> invite_devices(const Setup& setup, Timeline& timeline) {
  const std::vector<int64_t> at_hand = timeline.devices_at_hand();
  if (at_hand.empty()) return invalid("no device is left for select to choose from");
  const Store& store = timeline.store();
  const Aggregation& aggregation = setup.aggregation;
  const std::shared_ptr<const NamedTensors> weights = store.weights();
  NamedTensors state = RP_TRY(kept_in(store.server_state(), aggregation.algorithm, setup.layout));
  StrategyRound round{.counts = {.number = store.state().version + 1, .population = aggregation.population},
                      .layout = setup.layout,
                      .weights = *weights,
                      .state = state};
  const std::vector<size_t> chosen =
      RP_TRY(setup.strategy->select(round, map_each(at_hand, setup.fleet.id_of)));

  const FederationSettings& federation = setup.job.federation;
  if (std::ssize(chosen) < federation.min_updates) {
    return invalid("select gave ", chosen.size(), " devices, but a round needs ", federation.min_updates,
                   " (federation.min_updates)");
  }
  // The width of a masked sum is chosen for that many.
  const int64_t most = aggregation.terms.is_masked() ? federation.updates_per_round : kMaxUpdates;
  if (std::ssize(chosen) > most)
    return invalid("select gave ", chosen.size(), " devices, but a round sums at most ", most);
  timeline.invite(map_each(chosen, [&](size_t position) { return at_hand[position]; }));
  return state;
}

}  // namespace redpoll
