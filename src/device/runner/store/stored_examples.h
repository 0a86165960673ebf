// Examples as a store keeps them, which depends on no model, and the data set that they make for one.
// docs/formats.md has the layout.
#pragma once

#include <span>
#include <vector>

#include "device/data/tables/rows.h"

namespace redpoll::sdk {

constexpr size_t kMaxStoredColumns = 4096;

/// The bytes of each row. Cells that are `Absent` are left out, and one that is `Unusable` is an error.
Result<std::vector<Bytes>> pack_stored(const Rows& rows);
/// The bytes of each example along the first axis of `tensors`, which are the inputs and then the labels.
Result<std::vector<Bytes>> pack_stored(std::span<const TensorView> tensors, size_t input_count, bool pixels);

/// What the parts of a store share, when they are encoded one at a time.
struct StoreParts {
  ByteView newest;      // the store's newest example
  std::string columns;  // the names that the model has read so far
  /// Set once a part might have come out otherwise with the rest of the rows beside it.
  bool depend_on_each_other = false;
};

/// The data set of the examples in `segments`, as `encode_rows` or `dataset_in_memory` makes it; null if none
/// is of use. It leaves out, with a warning, those of another form than the newest has, and rows that lack a
/// column that the model needs or that it cannot read. Only rows need `model`.
Result<EncodedRows> encode_stored(ByteView segments, const Model* model, StoreParts* parts = nullptr);

}  // namespace redpoll::sdk
