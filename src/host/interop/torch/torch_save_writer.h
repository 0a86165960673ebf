// Files that `torch.load` reads, with `weights_only=True` too.
#pragma once

#include <span>

#include "host/interop/torch/stored_tensors.h"

namespace redpoll {

/// A dict from names to tensors or parameters. Tied names share one storage.
Result<Bytes> write_torch_save(const TensorSet& set);

/// The pair `(args, kwargs)` of a call that passes these tensors by position.
Result<Bytes> write_torch_call(std::span<const Tensor> arguments);

}  // namespace redpoll
