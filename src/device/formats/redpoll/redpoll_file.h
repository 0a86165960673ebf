// Our own model file. A whole one holds all of a Model, and a detached one all but its base, which it names.
// docs/formats.md has the layout and limits.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "device/formats/redpoll/base_file.h"

namespace redpoll {

/// What a file is written without.
struct Omissions {
  /// Indices in `model.state`. They are zeros to a reader that allows for it.
  std::span<const size_t> left_out;
  /// The model's own. The file is then detached, and none of the base's tensors is left out.
  std::optional<BaseId> base;
};

/// Equal models give equal bytes. The model must outlive the pieces.
Pieces redpoll_pieces(const Model& model, const Omissions& omissions = {});
Bytes write_redpoll(const Model& model, const Omissions& omissions = {});

/// Checks the checksums, every offset and the model's structure. Refuses a file that is not whole.
Result<Model> read_redpoll(ByteView bytes);
/// The same for a file from `map_file`. The base stays where it is, and is not copied. That of a detached
/// file comes from `find_base`, and is checked too.
Result<Model> read_mapped_redpoll(const SharedBytes& file, const FindBase& find_base = {});
/// Tensors that were left out become zeros, of at most `max_zero_bytes` in all.
Result<Model> read_partial_redpoll(ByteView bytes, uint64_t max_zero_bytes, const FindBase& find_base = {});

/// Where a file's weights begin, from its first 64 bytes. What comes before stays the same while the weights
/// change, so a server need send it only once.
Result<uint64_t> redpoll_weights_offset(ByteView bytes);

}  // namespace redpoll
