// Within a tile, a 32-bit word holds neighbouring columns of one row, and the words of all 64 rows follow one
// another. That is the order in which dot-product instructions read them.
//
//   bfloat16   32 x 64 words of two columns
//   int8       16 x 64 words of four columns; a byte is the integer plus 128
//   int4        8 x 64 words; a byte's low half is of the first 32 columns, and its high half of the others.
//              Then a signed factor for each row's first 32 columns, and one for each row's last. The integer
//              is (half - 8) * factor, so a tile widens to one of int8.
#include "base/packing.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace redpoll {
namespace {

constexpr int64_t kTileElements = kTileSide * kTileSide;
constexpr int64_t kGroup = kTileSide / 2;  // int4's columns under one factor
constexpr int kMaxFactor = 15;
constexpr int64_t kFactorsOffset = kTileElements / 2;

// Where a column of row `row` is, among elements that go `per_word` to a word.
int64_t index_in_tile(int64_t row, int64_t column, int64_t per_word) {
  return (column / per_word * kTileSide + row) * per_word + column % per_word;
}

template <int64_t kSpan>
void butterflies(float* block) {
  for (int64_t start = 0; start < kTileSide; start += 2 * kSpan) {
    for (int64_t i = start; i < start + kSpan; ++i) {
      const float sum = block[i] + block[i + kSpan];
      block[i + kSpan] = block[i] - block[i + kSpan];
      block[i] = sum;
    }
  }
  if constexpr (2 * kSpan < kTileSide) butterflies<2 * kSpan>(block);
}

// To the nearest whole number from `low` to `high`. NaN gives `low`.
float rounded(float x, float low, float high) {
  constexpr float kRounder = 0x1.8p23F;  // a float of this size has no fraction
  const float above = x > low ? x : low;
  return ((above < high ? above : high) + kRounder) - kRounder;
}

// The element of the largest size; NaN if any is not finite.
float extreme_of(std::span<const float> values) {
  float low = 0;
  float high = 0;
  float poison = 0;
  for (const float value : values) {
    low = std::min(low, value);
    high = std::max(high, value);
    poison += value * 0;
  }
  return (high >= -low ? high : low) + poison;
}

// Row `row` as floats, and zeros to the end of `out`.
void read_row(const TensorView& weight, const Packing& packing, int64_t row, std::span<float> out) {
  const auto* elements = static_cast<const std::byte*>(weight.data);
  const auto width = static_cast<int64_t>(size_of(weight.dtype));
  const int64_t columns = packing.columns();
  std::fill(out.begin() + columns, out.end(), 0);
  if (!packing.transposed)
    return convert_elements(elements + row * columns * width, weight.dtype, out.data(), DType::kFloat32,
                            static_cast<size_t>(columns));
  Bytes gathered(static_cast<size_t>(columns * width));
  for (int64_t column = 0, rows = packing.rows(); column < columns; ++column)
    std::memcpy(&gathered[column * width], elements + (column * rows + row) * width, width);
  convert_elements(gathered.data(), weight.dtype, out.data(), DType::kFloat32, static_cast<size_t>(columns));
}

struct RowMoments {
  std::vector<float> mean;
  double mean_square = 0;  // of a row's length
};

// Of evenly spaced rows. An estimate serves, since whatever is taken off is added back.
RowMoments sample_rows(const TensorView& weight, const Packing& packing) {
  constexpr int64_t kSampledRows = 1024;
  const int64_t count = std::min(packing.rows(), kSampledRows);
  std::vector<float> row(static_cast<size_t>(packing.column_tiles() * kTileSide));
  RowMoments moments{.mean = row};
  for (int64_t i = 0; i < count; ++i) {
    read_row(weight, packing, i * packing.rows() / count, row);
    for (size_t column = 0; column < row.size(); ++column) {
      moments.mean[column] += row[column] / static_cast<float>(count);
      moments.mean_square += static_cast<double>(row[column] * row[column]) / static_cast<double>(count);
    }
  }
  return moments;
}

void put_bfloat16(const float* block, int64_t row, std::byte* tile) {
  std::array<uint16_t, kTileSide> halves;
  convert_elements(block, DType::kFloat32, halves.data(), DType::kBFloat16, kTileSide);
  for (int64_t column = 0; column < kTileSide; column += 2)
    std::memcpy(tile + 2 * index_in_tile(row, column, 2), &halves[column], 4);
}

// These two take a block that has been divided by the row's scale.
void put_int8(const float* block, int64_t row, std::byte* tile) {
  std::array<uint8_t, kTileSide> codes;
  for (int64_t i = 0; i < kTileSide; ++i) codes[i] = static_cast<uint8_t>(rounded(block[i], -127, 127) + 128);
  for (int64_t column = 0; column < kTileSide; column += 4)
    std::memcpy(tile + index_in_tile(row, column, 4), &codes[column], 4);
}

// The factor that takes a group's extreme to about -8, the one level without an opposite. Of those near it,
// the one with the least error wins: clipping the extreme often pays.
int best_factor(const float* group) {
  const float extreme = extreme_of({group, kGroup});
  const int nearest = static_cast<int>(rounded(std::abs(extreme) / 8, 1, kMaxFactor));
  int best = 1;
  float least = INFINITY;
  for (int size = std::max(nearest - 1, 1); size <= std::min(nearest + 1, kMaxFactor); ++size) {
    const int factor = extreme > 0 ? -size : size;
    const auto step = static_cast<float>(factor);
    std::array<float, 4> errors{};
    for (int64_t i = 0; i < kGroup; i += 4) {
      for (int64_t lane = 0; lane < 4; ++lane) {
        const float miss = rounded(group[i + lane] / step, -8, 7) * step - group[i + lane];
        errors[lane] += miss * miss;
      }
    }
    const float error = (errors[0] + errors[1]) + (errors[2] + errors[3]);
    if (error < least) best = factor;
    least = std::min(least, error);
  }
  return best;
}

void put_int4(const float* block, int64_t row, std::byte* tile) {
  std::array<uint8_t, kGroup> codes{};
  for (int64_t half = 0; half < 2; ++half, block += kGroup) {
    const int factor = best_factor(block);
    tile[kFactorsOffset + half * kTileSide + row] = static_cast<std::byte>(factor);
    for (int64_t i = 0; i < kGroup; ++i)
      codes[i] |= static_cast<int>(rounded(block[i] / static_cast<float>(factor), -8, 7) + 8) << (4 * half);
  }
  for (int64_t column = 0; column < kGroup; column += 4)
    std::memcpy(tile + index_in_tile(row, column, 4), &codes[column], 4);
}

// One row of a tile, before the scale.
void take_block(const std::byte* tile, FrozenType type, int64_t row, float* block) {
  if (type == FrozenType::kBFloat16) {
    std::array<uint16_t, kTileSide> halves;
    for (int64_t column = 0; column < kTileSide; column += 2)
      std::memcpy(&halves[column], tile + 2 * index_in_tile(row, column, 2), 4);
    return convert_elements(halves.data(), DType::kBFloat16, block, DType::kFloat32, kTileSide);
  }
  for (int64_t column = 0; column < kTileSide; ++column) {
    if (type == FrozenType::kInt8) {
      block[column] = static_cast<float>(static_cast<int>(tile[index_in_tile(row, column, 4)]) - 128);
      continue;
    }
    const int64_t half = column / kGroup;
    const int code = static_cast<int>(tile[index_in_tile(row, column % kGroup, 4)]) >> (4 * half) & 15;
    block[column] =
        static_cast<float>((code - 8) * static_cast<int8_t>(tile[kFactorsOffset + half * kTileSide + row]));
  }
}

}  // namespace

int64_t Packing::tile_bytes() const {
  if (type == FrozenType::kInt4) return kFactorsOffset + 2 * kTileSide;
  return kTileElements * (type == FrozenType::kInt8 ? 1 : 2);
}

void rotate_blocks(std::span<float> row) {
  for (float* block = row.data(); block < row.data() + row.size(); block += kTileSide) {
    butterflies<1>(block);
    for (int64_t i = 0; i < kTileSide; ++i) block[i] *= 0.125F;
  }
}

Status validate(const Packing& packing) {
  if (packing.type == FrozenType::kFloat32) return invalid("float32 is no reduced type");
  if (RP_TRY(checked_element_count(packing.shape)) == 0 || packing.shape.size() < 2)
    return invalid("a reduced weight needs a matrix, but has shape ", packing.shape);
  if (packing.transposed && packing.shape.size() != 2)
    return invalid("only a matrix can be transposed, but this has shape ", packing.shape);
  if (packing.centred && !packing.is_integer()) return invalid("only integers can be centred");
  if (packing.bytes() > kMaxElements)
    return invalid("a reduced weight takes ", packing.bytes(), " bytes; the limit is ", kMaxElements);
  return {};
}

bool has_large_mean_row(const TensorView& weight, bool transposed) {
  // The mean of n unrelated rows has a share of 1 / n.
  constexpr double kMinShare = 0.05;
  constexpr int64_t kMinRows = 256;
  const Packing packing{.shape = {weight.shape.begin(), weight.shape.end()}, .transposed = transposed};
  if (packing.rows() < kMinRows) return false;
  const RowMoments moments = sample_rows(weight, packing);
  double square = 0;
  for (const float mean : moments.mean) square += static_cast<double>(mean * mean);
  return square > kMinShare * moments.mean_square && std::isfinite(square);
}

Tensor pack(const TensorView& weight, const Packing& packing) {
  RP_CHECK(std::ranges::equal(weight.shape, packing.shape) && is_floating(weight.dtype));
  return Tensor::make_shared(DType::kUInt8, {packing.bytes()}, [&](std::byte* packed) {
    std::vector<float> row(static_cast<size_t>(packing.column_tiles() * kTileSide));
    const std::vector<float> mean = packing.centred ? sample_rows(weight, packing).mean : row;
    if (packing.centred) std::memcpy(packed + packing.mean_offset(), mean.data(), mean.size() * 4);
    const auto put = packing.type == FrozenType::kInt8   ? put_int8
                     : packing.type == FrozenType::kInt4 ? put_int4
                                                         : put_bfloat16;
    const int64_t tile_bytes = packing.tile_bytes();
    for (int64_t index = 0, rows = packing.rows(); index < rows; ++index) {
      read_row(weight, packing, index, row);
      if (packing.is_integer()) {
        for (size_t i = 0; i < row.size(); ++i) row[i] -= mean[i];
        rotate_blocks(row);
        const float top = packing.type == FrozenType::kInt8 ? 127 : 8 * kMaxFactor;
        const float size = std::abs(extreme_of(row)) / top;
        const float scale = std::isnan(size) ? NAN : size;  // processors differ in the NaN that they make
        std::memcpy(packed + packing.scales_offset() + index * 4, &scale, 4);
        for (float& value : row) value = scale > 0 ? value / scale : 0;
      }
      std::byte* tile = packed + index / kTileSide * packing.column_tiles() * tile_bytes;
      for (size_t start = 0; start < row.size(); start += kTileSide, tile += tile_bytes)
        put(&row[start], index % kTileSide, tile);
    }
  });
}

void read_stored_row(const std::byte* weight, const Packing& packing, int64_t index, std::span<float> row) {
  if (packing.type == FrozenType::kFloat32)
    return read_row({DType::kFloat32, packing.shape, weight}, packing, index, row);
  const int64_t tile_bytes = packing.tile_bytes();
  const std::byte* tile = weight + index / kTileSide * packing.column_tiles() * tile_bytes;
  for (size_t start = 0; start < row.size(); start += kTileSide, tile += tile_bytes)
    take_block(tile, packing.type, index % kTileSide, &row[start]);
  if (!packing.is_integer()) return;
  const float scale = reinterpret_cast<const float*>(weight + packing.scales_offset())[index];
  for (float& value : row) value *= scale;
}

void unpack_row(const std::byte* weight, const Packing& packing, int64_t index, std::span<float> row) {
  read_stored_row(weight, packing, index, row);
  if (packing.is_integer()) rotate_blocks(row);
  if (!packing.centred) return;
  const auto* mean = reinterpret_cast<const float*>(weight + packing.mean_offset());
  for (size_t i = 0; i < row.size(); ++i) row[i] += mean[i];
}

Tensor unpack(ByteView packed, const Packing& packing) {
  RP_CHECK(std::ssize(packed) == packing.bytes());
  Tensor weight(DType::kFloat32, packing.shape);
  float* const out = weight.as<float>().data();
  std::vector<float> row(static_cast<size_t>(packing.column_tiles() * kTileSide));
  const int64_t rows = packing.rows();
  const int64_t columns = packing.columns();
  for (int64_t index = 0; index < rows; ++index) {
    unpack_row(packed.data(), packing, index, row);
    for (int64_t column = 0; column < columns; ++column)
      out[packing.transposed ? column * rows + index : index * columns + column] = row[column];
  }
  return weight;
}

}  // namespace redpoll
