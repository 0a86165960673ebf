// Error feedback (Seide et al., 2014; Stich, Cordonnier and Jaggi, 2018). What compression leaves out of an
// update stays on the device as a residual, and is added to its next update.
#include <algorithm>

#include "device/algorithms/local_task.h"

namespace redpoll {
namespace {

std::span<float> residual_for(const Update& update, NamedTensors& own) {
  return own_vector(own, kResidual, update.differences.size());
}

}  // namespace

void add_error_feedback(Algorithm& algorithm) {
  algorithm.before_clipping.push_back([](Update& update, NamedTensors& own) {
    std::vector<float>& change = update.differences;
    std::ranges::transform(change, residual_for(update, own), change.begin(), std::plus());
  });
  algorithm.before_compression = [](Update& update, NamedTensors& own) {
    std::ranges::copy(update.differences, residual_for(update, own).begin());
  };
  algorithm.after_compression = [](Update& sent, NamedTensors& own) {
    const std::span<float> residual = residual_for(sent, own);
    std::ranges::transform(residual, sent.differences, residual.begin(), std::minus());
  };
}

}  // namespace redpoll
