#include "engine/kernels/frozen/gemm.h"

namespace redpoll::kernels {
namespace {

static_assert(kTile == kTileSide && kOverread <= kSlackBytes);

constexpr Index kTileFloats = kTile * kTile;
// A panel of floats has this many tiles, about the depth of a slab in products/gemm.cpp.
constexpr Index kFloatPanelTiles = 4;

Index floats_for(Index bytes) { return round_up(ceil_div(bytes, sizeof(float)), kLineFloats); }

}  // namespace

FrozenGemm::FrozenGemm(const FrozenArithmetic& arithmetic, const Packing& packing, bool backward)
    : loops_(arithmetic.loops),
      frozen_(arithmetic.frozen),
      packing_(packing),
      backward_(backward),
      in_integers_(arithmetic.mixed && packing.is_integer()),
      depth_(backward ? packing.rows() : packing.columns()),
      outputs_(backward ? packing.columns() : packing.rows()) {}

Index FrozenGemm::operand_floats(Index rows, Index depth_tiles) const {
  if (!in_integers_) return rows * depth_tiles * kTile;
  return floats_for(ceil_div(rows, band_rows()) * depth_tiles * frozen_->block_bytes);
}

Index FrozenGemm::scratch_floats(Index rows, Index depth_tiles) const {
  if (in_integers_) return floats_for(depth_tiles * frozen_->panel_bytes);
  return (kFloatPanelTiles + 1) * kTileFloats + rows * kTile;
}

const float* FrozenGemm::floats_at(const std::byte* weight, Index offset) const {
  return reinterpret_cast<const float*>(weight + offset);
}

void FrozenGemm::prepare(const std::byte* weight, const float* x, Index rows, Index stride, Range depth,
                         float* operand) const {
  const Index first = depth.first * kTile;
  FrozenInputs inputs{
      .x = x, .rows = rows, .stride = stride, .columns = std::min(depth.end * kTile, depth_) - first};
  inputs.rotates = packing_.is_integer() && !backward_;
  if (packing_.is_integer() && backward_) inputs.scales = floats_at(weight, packing_.scales_offset()) + first;
  in_integers_ ? frozen_->round_rows(inputs, operand) : frozen_->copy_rows(inputs, operand);
}

void FrozenGemm::weigh_rows(const std::byte* weight, const float* x, Index rows, float* terms) const {
  frozen_->weigh_rows({.x = x, .rows = rows, .stride = depth_, .columns = depth_},
                      backward_ ? nullptr : floats_at(weight, packing_.mean_offset()), terms);
}

Tiles FrozenGemm::tiles_of(const std::byte* weight, Range depth, Index output) const {
  const Index bytes = packing_.tile_bytes();
  const Index row_bytes = packing_.column_tiles() * bytes;
  const Index stride = backward_ ? row_bytes : bytes;
  return {.first = reinterpret_cast<const uint8_t*>(weight) + depth.first * stride +
                   output * (backward_ ? bytes : row_bytes),
          .stride = stride,
          .bytes = bytes,
          .count = depth.size(),
          .format = packing_.type == FrozenType::kInt8   ? TileFormat::kInt8
                    : packing_.type == FrozenType::kInt4 ? TileFormat::kInt4
                                                         : TileFormat::kBFloat16,
          .backward = backward_};
}

void FrozenGemm::multiply(const std::byte* weight, const float* operand, Index rows, Range depth,
                          Range outputs, const Target& target, float* scratch) const {
  const bool is_integer = packing_.is_integer();
  for (Index output = outputs.first; output < outputs.end; ++output) {
    const Index column = output * kTile;
    const Index done = (output - outputs.first) * kTile;
    const FrozenResults results{
        .c = target.c + done,
        .stride = target.stride,
        .columns = target.leaves_rotated ? kTile : std::min(kTile, outputs_ - column),
        .scales = is_integer && !backward_ ? floats_at(weight, packing_.scales_offset()) + column : nullptr,
        .rotates = is_integer && backward_ && !target.leaves_rotated,
        .row_terms = target.row_terms,
        .column_terms =
            packing_.centred && backward_ ? floats_at(weight, packing_.mean_offset()) + column : nullptr,
        .epilogue = advanced(target.epilogue, done, done)};
    if (!in_integers_) {
      multiply_floats(weight, operand, rows, depth, output, results, scratch);
      continue;
    }
    frozen_->integer_product(
        {.bands = operand,
         .rows = rows,
         .blocks = depth.size(),
         .panel = frozen_->pack_panel(tiles_of(weight, depth, output), reinterpret_cast<uint8_t*>(scratch)),
         .results = results,
         .next = output + 1 < output_tiles() ? tiles_of(weight, depth, output + 1) : Tiles{}});
  }
}

// One tile as floats, with a row for each step of the depth.
void FrozenGemm::widen(const std::byte* weight, Index depth, Index output, float* to, float* scratch) const {
  if (packing_.type == FrozenType::kFloat32) {
    const Strided strides = backward_ ? Strided{outputs_, 1} : Strided{1, depth_};
    const Matrix part{std::min(kTile, depth_ - depth * kTile), std::min(kTile, outputs_ - output * kTile),
                      strides};
    if (part.rows < kTile || part.columns < kTile) clear(*loops_, to, kTile, kTile, kTile);
    return loops_->copy(floats_at(weight, 0) + (depth * strides.row + output * strides.column) * kTile, part,
                        to, {kTile, 1});
  }
  const Tiles tiles = tiles_of(weight, {depth, depth + 1}, output);
  frozen_->widen_tile(tiles.first, tiles.format, backward_ ? scratch : to);
  if (backward_) loops_->copy(scratch, {kTile, kTile, {1, kTile}}, to, {kTile, 1});
}

void FrozenGemm::multiply_floats(const std::byte* weight, const float* operand, Index rows, Range depth,
                                 Index output, const FrozenResults& results, float* scratch) const {
  float* panel = scratch + kTileFloats;
  float* sums = panel + kFloatPanelTiles * kTileFloats;
  constexpr Block kOneBlock{};
  for (Index first = 0; first < depth.size(); first += kFloatPanelTiles) {
    const Index tiles = std::min(kFloatPanelTiles, depth.size() - first);
    for (Index i = 0; i < tiles; ++i)
      widen(weight, depth.first + first + i, output, panel + i * kTileFloats, scratch);
    loops_->product({.a = operand + first * kTile,
                     .b = panel,
                     .c = sums,
                     .rows = rows,
                     .columns = kTile,
                     .depth = tiles * kTile,
                     .a_rows = {nullptr, depth.size() * kTile},
                     .c_rows = {nullptr, kTile},
                     .a_step = 1,
                     .b_step = kTile,
                     .blocks = &kOneBlock,
                     .block_count = 1,
                     .epilogue = {.addend = first > 0 ? sums : nullptr}});
  }
  frozen_->finish_rows(results, sums, 0, rows);
}

}  // namespace redpoll::kernels
