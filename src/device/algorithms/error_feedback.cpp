// Error feedback (Seide et al., 2014; Stich, Cordonnier and Jaggi, 2018). What compression leaves out of an
// update stays on the device as a residual, and is added to its next update.
#include <algorithm>

#include "device/algorithms/algorithm.h"

namespace redpoll {

void add_error_feedback(Algorithm& algorithm) {
  const size_t index = algorithm.device_state.size();
  algorithm.device_state.emplace_back("redpoll.residual");
  algorithm.before_clipping = [index](std::span<float> change, const DeviceState& state) {
    std::ranges::transform(change, state[index], change.begin(), std::plus());
  };
  algorithm.before_compression = [index](std::span<float> change, const DeviceState& state) {
    std::ranges::copy(change, state[index].begin());
  };
  algorithm.after_compression = [index](std::span<float> sent, const DeviceState& state) {
    std::ranges::transform(state[index], sent, state[index].begin(), std::minus());
  };
}

}  // namespace redpoll
