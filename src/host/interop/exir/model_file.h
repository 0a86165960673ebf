// The extra file in which an archive of ours keeps the rest of its model: both modes, the loss and the
// description of the data. The weights are not in it.
#pragma once

#include <optional>

#include "host/interop/exir/exir.h"

namespace redpoll::exir {

/// `program` is the graph that was written from the model.
std::string describe_model(const Model& model, const Tree& program);

/// Nothing if the archive has no such file, or someone has changed the graph since: the graph then counts.
/// The caller validates the model.
Result<std::optional<Model>> restore_model(const Archive& archive, const TensorSet& weights,
                                           const TensorSet& constants, Allowance& allowance);

}  // namespace redpoll::exir
