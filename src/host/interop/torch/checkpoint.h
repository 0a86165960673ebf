// Finding the weights among all that a training script saves beside them.
#pragma once

#include "host/interop/torch/pickle.h"

namespace redpoll {

/// Lets any class and function pass, since none is ever called, but for those that exist to run programs: a
/// file that names one is no checkpoint, and would harm whoever loads it with Python.
Result<Pickle> read_checkpoint_pickle(ByteReader& reader);

/// The dict with the weights: the root, or one of its values. Refuses to guess between several.
Result<const PickleObject*> state_dict_in(const PickleObject& root);

}  // namespace redpoll
