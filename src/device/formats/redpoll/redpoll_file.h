// Our own model file, which holds all of a Model. docs/formats.md has its layout and limits.
#pragma once

#include <cstdint>
#include <span>

#include "base/bytes.h"
#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// Equal models give equal bytes.
Bytes write_redpoll(const Model& model);

/// Checks the checksums, every offset and the model's structure.
Result<Model> read_redpoll(ByteView bytes);
/// The same for a file from `map_file`. The base stays where it is, and is not copied.
Result<Model> read_mapped_redpoll(const SharedBytes& file);

/// The same with no bytes for some of `model.state`, which `read_redpoll` refuses.
Bytes write_redpoll_without(const Model& model, std::span<const size_t> left_out);

/// Tensors that were left out become zeros, of at most `max_zero_bytes` in all.
Result<Model> read_partial_redpoll(ByteView bytes, uint64_t max_zero_bytes);

/// Where a file's weights begin, from its first 64 bytes. What comes before stays the same while the weights
/// change, so a server need send it only once.
Result<uint64_t> redpoll_weights_offset(ByteView bytes);

}  // namespace redpoll
