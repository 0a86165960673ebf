// A privacy stamp says what differential privacy a model's weights have spent. It is JSON in the metadata of
// a .redpoll or safetensors file, under `kPrivacyStampKey`:
//   epsilon, delta, mechanisms   the spend; see host/privacy/plan.h
//   weights                      a checksum of the state dict that it describes; release 0.1.0 wrote none
// A stamp whose checksum is that of other weights is stale: it is ignored, and never written.
#pragma once

#include "base/bytes.h"
#include "base/tree.h"
#include "engine/model/model.h"

namespace redpoll {

/// Stamps the weights that the model has now. A spend that is no table takes any stamp away.
void stamp_privacy(Model& model, const Tree& spend);

/// The spend in the model's stamp: null if it has none or a stale one, and an error if it is damaged.
Result<Tree> stamped_spend(const Model& model);
bool has_stale_stamp(const Model& model);

/// Tensors with the spend that describes them, or null.
struct StampedWeights {
  NamedTensors tensors;
  Tree spend;
  DataDescription data;  // empty unless they come from a model
};

/// As safetensors, which have no metadata unless there is a spend.
Bytes write_stamped_weights(const StampedWeights& weights);
Bytes write_stamped_weights(const Model& model);
Result<StampedWeights> read_stamped_weights(ByteView safetensors);

}  // namespace redpoll
