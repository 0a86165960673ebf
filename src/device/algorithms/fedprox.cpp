// FedProx (Li et al., 2020). A device minimises its loss plus mu / 2 * |w - w0|^2, where w0 is the weights
// that it was sent, so that devices with unlike data do not drift far apart.
#include "device/algorithms/algorithm.h"
#include "engine/graph/ops.h"

namespace redpoll {

void add_fedprox(Algorithm& algorithm, double mu) {
  using graph::Value;
  algorithm.correction = {.formula = [](Value gradient, Value weight, Value start,
                                        double strength) { return gradient + strength * (weight - start); },
                          .strength = mu};
}

}  // namespace redpoll
