// The bytes among arrays that are given in memory.
#pragma once

#include "host/simulator/setup.h"

namespace redpoll {

/// Marks those that are pixels, alike in all the training data. Unless the job is private, the model is
/// replaced by one that remembers them, and the size of the images.
Status settle_pixels(Setup& setup, InMemory& given);

/// The evaluation data follows the model.
Status mark_evaluation_pixels(const Model& model, InMemory& given);

}  // namespace redpoll
