#include "host/simulator/rounds/selection.h"

#include "base/map_each.h"

namespace redpoll {

Result<bool> invite_devices(const Setup& setup, Timeline& timeline, std::optional<NamedTensors>& state) {
  constexpr size_t kMaxInvitations = 100;
  const bool is_first = timeline.invitation_count() == 0;
  if (timeline.invitation_count() == kMaxInvitations) return false;
  const std::vector<int64_t> at_hand = timeline.devices_at_hand();
  if (at_hand.empty()) return false;
  const Store& store = timeline.store();
  const Aggregation& aggregation = setup.aggregation;
  const std::shared_ptr<const NamedTensors> weights = store.weights();
  if (!state) state = RP_TRY(kept_in(store.server_state(), aggregation.algorithm, setup.layout));
  StrategyRound round{.counts = {.number = store.state().version + 1, .population = aggregation.population},
                      .layout = setup.layout,
                      .weights = *weights,
                      .state = *state};
  std::vector<size_t> chosen = RP_TRY(setup.strategy->select(round, map_each(at_hand, setup.fleet.id_of)));
  if (chosen.empty()) return is_first ? Result<bool>(invalid("select gave 0 devices")) : false;

  // The width of a masked sum is chosen for that many.
  const int64_t most = aggregation.terms.is_masked() ? setup.job.federation.updates_per_round : kMaxUpdates;
  if (is_first && std::ssize(chosen) > most)
    return invalid("select gave ", chosen.size(), " devices, but a round sums at most ", most);
  chosen.resize(std::min(chosen.size(), static_cast<size_t>(most - store.state().round.updates)));
  timeline.invite(map_each(chosen, [&](size_t position) { return at_hand[position]; }));
  return true;
}

}  // namespace redpoll
