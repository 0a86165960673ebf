// The safetensors format: named tensors, without a program.
#pragma once

#include "base/bytes.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// Sorts by type and name as the reference library does, so equal weights give equal bytes in whatever order
/// they come. Names must be distinct UTF-8.
Bytes write_safetensors(const NamedTensors& tensors);

/// The tensors in the order of the file's header.
Result<NamedTensors> read_safetensors(ByteView bytes);

}  // namespace redpoll
