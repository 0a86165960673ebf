// ExecuTorch's files of named tensors, which hold the weights that a program keeps outside itself.
#pragma once

#include "base/bytes.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// In either layout. Tensors come out row-major, and entries that are not tensors are left out.
Result<NamedTensors> read_ptd(ByteView bytes);

/// In the layout that followed release 0.6.
Bytes write_ptd(const NamedTensors& tensors);

}  // namespace redpoll
