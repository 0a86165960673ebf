// Our own model file, which holds all of a Model. docs/formats.md has its layout and limits.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "base/result.h"
#include "program/model.h"

namespace redpoll {

/// Equal models give equal bytes.
Bytes write_redpoll(const Model& model);

/// Checks the checksums, every offset and the model's structure.
Result<Model> read_redpoll(ByteView bytes);

/// Where a file's weights begin, from its first 64 bytes. What comes before stays the same while the weights
/// change, so a server need send it only once.
Result<uint64_t> redpoll_weights_offset(ByteView bytes);

}  // namespace redpoll
