// Frozen weights in fewer bits. docs/formats.md has the layout, and docs/pretrained.md the reasons.
//
// A weight is taken as a matrix with a row for each output and a column for each input. It is padded with
// zeros and cut into square tiles, so that the forward and the backward product both read whole tiles.
#pragma once

#include <array>

#include "base/bytes.h"
#include "base/tensor.h"

namespace redpoll {

enum class FrozenType : uint8_t { kFloat32, kBFloat16, kInt8, kInt4 };
constexpr auto choice_names(FrozenType) { return std::array{"float32", "bfloat16", "int8", "int4"}; }

/// The side of a tile. It is also the size of the Hadamard rotation, and of a block of activations that share
/// a scale.
constexpr int64_t kTileSide = 64;

/// How one weight is stored: its tiles row by row, and then the floats below. With kFloat32 it describes a
/// plain row-major matrix, which has no tiles.
///
/// Integers stand for `rotate(row - mean row) / the row's scale`. The rotation spreads each large input over
/// 64, which is what lets activations be rounded to 8 bits too.
struct Packing {
  FrozenType type = FrozenType::kFloat32;
  Shape shape;              // the weight's own, of two axes or more; the first counts the rows
  bool transposed = false;  // a matrix whose first axis counts the columns, as transformers' Conv1D has
  bool centred = false;     // the mean row is stored apart

  bool is_integer() const { return type == FrozenType::kInt8 || type == FrozenType::kInt4; }
  int64_t rows() const { return shape[transposed ? 1 : 0]; }
  int64_t columns() const { return element_count(shape) / rows(); }
  int64_t row_tiles() const { return (rows() + kTileSide - 1) / kTileSide; }
  int64_t column_tiles() const { return (columns() + kTileSide - 1) / kTileSide; }

  // In bytes. The scales are only there for integers.
  int64_t tile_bytes() const;
  int64_t scales_offset() const { return row_tiles() * column_tiles() * tile_bytes(); }
  int64_t mean_offset() const { return scales_offset() + (is_integer() ? row_tiles() * kTileSide * 4 : 0); }
  int64_t bytes() const { return mean_offset() + (centred ? column_tiles() * kTileSide * 4 : 0); }

  bool operator==(const Packing&) const = default;
};

/// Refuses a packing from outside that is not one of a reduced weight.
Status validate(const Packing& packing);

/// Whether the rows have so much in common that `centred` pays. In an output layer that part cancels in the
/// exact gradient, and would not in a rounded one.
bool has_large_mean_row(const TensorView& weight, bool transposed);

/// Rounds a weight of any float type and of `packing.shape`. Gives shared bytes, which are the same on every
/// processor. A row that is not finite becomes NaN.
Tensor pack(const TensorView& weight, const Packing& packing);

/// The orthonormal Walsh-Hadamard transform of each block of 64, in place. It is its own inverse.
void rotate_blocks(std::span<float> row);

/// One row of the matrix, with zeros up to whole tiles. The first gives it as it is stored: scaled, but
/// rotated and without the mean row. `weight` is the packed bytes, or for kFloat32 the floats.
void read_stored_row(const std::byte* weight, const Packing& packing, int64_t index, std::span<float> row);
void unpack_row(const std::byte* weight, const Packing& packing, int64_t index, std::span<float> row);

/// The float32 weight that those bytes stand for.
Tensor unpack(ByteView packed, const Packing& packing);

}  // namespace redpoll
