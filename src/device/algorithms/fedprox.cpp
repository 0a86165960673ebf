// FedProx (Li et al., 2020). A device minimises its loss plus mu / 2 * |w - w0|^2, where w0 is the weights
// that it was sent, so that devices with unlike data do not drift far apart.
#include "device/algorithms/local_task.h"
#include "engine/graph/ops.h"

namespace redpoll {

GradientCorrection proximal_correction(double strength) {
  using graph::Value;
  return {.formula = [](Value gradient, Value weight, Value start,
                        double mu) { return gradient + mu * (weight - start); },
          .strength = strength};
}

void add_fedprox(Algorithm& algorithm, double mu) { algorithm.correction = proximal_correction(mu); }

}  // namespace redpoll
