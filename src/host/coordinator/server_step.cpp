#include "host/coordinator/server_step.h"

#include <algorithm>

#include "device/formats/safetensors.h"

namespace redpoll {
namespace {

size_t vector_bytes(const Algorithm& algorithm, const UpdateLayout& layout) {
  return algorithm.server_state.size() * layout.differences * sizeof(float);
}

}  // namespace

Result<NamedTensors> kept_in(const ServerState& state, const Algorithm& algorithm,
                             const UpdateLayout& layout) {
  const size_t start = vector_bytes(algorithm, layout);
  if (state.size() <= start) return NamedTensors();
  return read_safetensors(ByteView(state).subspan(start)).within("the server's stored state");
}

Result<ServerStep> take_server_step(const Algorithm& algorithm, const UpdateLayout& layout,
                                    ServerStep current, const RoundSums& sums, const ServerHook* step) {
  ServerState& state = current.state;
  NamedTensors kept = RP_TRY(kept_in(state, algorithm, layout));
  ServerRound round{.layout = layout,
                    .totals = sums.totals,
                    .counts = sums.counts,
                    .scale = sums.scale,
                    .weights = std::move(current.weights),
                    .kept = std::move(kept)};
  const bool is_first = state.empty();
  state.resize(vector_bytes(algorithm, layout));
  for (auto* floats = reinterpret_cast<float*>(state.data()); const auto& vector : algorithm.server_state) {
    round.state.emplace_back(floats, layout.differences);
    if (is_first) std::ranges::fill(round.state.back(), vector.initial);
    floats += layout.differences;
  }
  RP_TRY((step != nullptr ? *step : algorithm.server_step)(round));
  if (!round.kept.empty()) append_bytes(state, write_safetensors(round.kept));
  return ServerStep{std::move(round.weights), std::move(state)};
}

}  // namespace redpoll
