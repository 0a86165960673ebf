// Deriving evaluation mode from a graph that was exported in training mode.
// Stochastic depth, and dropout that is decomposed or written by hand, have no flag to switch off: they
// multiply by a random mask of zeros and ones.
#pragma once

#include "engine/model/program.h"

namespace redpoll::exported {

/// Each such product, with its scale, becomes a copy of its signal. The masks are left unused.
Program without_random_masks(Program program);

}  // namespace redpoll::exported
