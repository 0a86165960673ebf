// Draws a model's weights afresh, as PyTorch's layers do when they are made. docs/experiments.md has the
// rules.
#pragma once

#include <string>
#include <vector>

#include "engine/model/model.h"

namespace redpoll {

/// The result follows from the seed and the tensors' names and shapes, and not from their values. Frozen
/// weights stay. Refuses a model with no trainable weight of a known kind of layer.
Status redraw_weights(Model& model, uint64_t seed);

/// The trainable weights that it would keep, as they belong to no known kind of layer.
std::vector<std::string> kept_by_redrawing(const Model& model);

}  // namespace redpoll
