// ExecuTorch's files of named tensors, which hold the weights that a program keeps outside itself.
#pragma once

#include "base/bytes.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// Follows the flatbuffer's root offset and identifier.
struct PtdHeader {
  uint32_t magic = 0x31304846;  // "FH01"
  uint32_t length = 40;
  uint64_t padded_length = 48;   // a multiple of 16, so the flatbuffer around it stays aligned
  uint64_t flatbuffer_size = 0;  // without this header
  uint64_t segment_base = 0;
  uint64_t segments_size = 0;
};

/// In the layout of ExecuTorch 0.6, or the later one. Tensors come out row-major, and entries that are not
/// tensors are left out.
Result<NamedTensors> read_ptd(ByteView bytes);

}  // namespace redpoll
