// Ditto (Li, Hu, Beirami and Smith, 2021). Beside the global model w, each device trains a personal one v,
// which minimises its loss plus lambda / 2 * |v - w|^2. It scores and predicts with v, and never sends it.
#include <cmath>

#include "device/algorithms/local_task.h"

namespace redpoll {
namespace {

Status train_both(LocalTask& task) {
  const NamedTensors global = task.weights();
  const std::vector<float> w = task.parameters();
  RP_TRY(task.write(personal_weights(task.own)));  // at first there are none, and v starts as w
  RP_TRY(task.descend(proximal_correction(task.local.ditto_lambda), w));
  // The update may not depend on v, so one that has diverged just stays as it was.
  if (std::isfinite(task.loss.value_or(0))) {
    task.own = task.weights();
    for (NamedTensor& personal : task.own) personal.name.insert(0, kPersonalPrefix);
  }

  RP_TRY(task.write(global));
  const double mu = task.local.proximal_mu;
  RP_TRY(task.descend(mu > 0 ? proximal_correction(mu) : GradientCorrection()));
  return {};
}

}  // namespace

void add_ditto(Algorithm& algorithm) {
  algorithm.correction = proximal_correction(1);  // the costlier of its two steps
  algorithm.train = train_both;
  algorithm.passes = 2;
  algorithm.device_vectors = 5;  // w twice, and v as stored, as loaded and as trained
}

}  // namespace redpoll
