// The loops of kernels/frozen/loops.h. This file is built once for each kind of integer instruction.
//
// A band is a few rows of the float operand, rounded. For each block of the depth, the product keeps a tile
// of int32 sums in registers, and then adds it, scaled, to the band's 64 columns of floats in the L1 cache.
#include "engine/kernels/vector/frozen/blocks.h"
#include "engine/kernels/vector/frozen/dot_products.h"

namespace redpoll::kernels::RP_ISA {
namespace {

constexpr Index kLineBytes = 64;

struct alignas(16) RoundedBlock {
  Word words[kBandRows * kSteps];
  float scales[kBandRows];
  float starts[kBandRows];  // in a band's last block: what takes `kWeightOffset` out of each row's sums again
};

// Four vectors of whole numbers as one of bytes.
HWY_INLINE void store_bytes(const Ints* x, int8_t* to) {
#if HWY_TARGET == HWY_AVX3
  const __m512i shuffled =
      _mm512_packs_epi16(_mm512_packs_epi32(x[0].raw, x[1].raw), _mm512_packs_epi32(x[2].raw, x[3].raw));
  const __m512i order = _mm512_setr_epi32(0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15);
  _mm512_storeu_si512(to, _mm512_permutex2var_epi32(shuffled, order, shuffled));
#elif HWY_TARGET == HWY_AVX2
  const __m256i shuffled =
      _mm256_packs_epi16(_mm256_packs_epi32(x[0].raw, x[1].raw), _mm256_packs_epi32(x[2].raw, x[3].raw));
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(to),
                      _mm256_permutevar8x32_epi32(shuffled, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
#else
  const hn::Rebind<int8_t, Tag> bytes;
  RP_UNROLL for (int v = 0; v < 4; ++v) hn::StoreU(hn::DemoteTo(bytes, x[v]), bytes, to + v * kLanes);
#endif
}

// Returns what the rounded block stands for, summed lane by lane.
HWY_INLINE Vector round_block(const FloatBlock& x, float factor, int row, RoundedBlock& to) {
  // As integers, NaN is the largest size, and so reaches the scale. The floor keeps the inverse finite.
  Ints sizes = hn::BitCast(kIntTag, splat(1e-30F));
  RP_UNROLL for (const Vector& one : x) sizes = hn::Max(sizes, hn::BitCast(kIntTag, hn::Abs(one)));
  const float size = hn::GetLane(hn::BitCast(kTag, hn::MaxOfLanes(kIntTag, sizes)));
  const Vector inverse = splat(127 / size);
  const Vector rounder = splat(0x1.8p23F);  // a float of this size has no fraction
  Ints whole[kBlockVectors];
  Words total = hn::Zero(kWordTag);
  RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) {
    const Words one =
        hn::BitCast(kWordTag, hn::MulAdd(x[v], inverse, rounder)) - hn::BitCast(kWordTag, rounder);
    total = total + one;
    whole[v] = hn::BitCast(kIntTag, one);
  }
  alignas(kLineBytes) int8_t codes[kTile];
  RP_UNROLL for (int v = 0; v < kBlockVectors; v += 4) store_bytes(whole + v, codes + v * kLanes);
  place_inputs(codes, row, to.words);
  to.scales[row] = size * (factor / 127);
  return hn::ConvertTo(kTag, hn::BitCast(kIntTag, total)) * splat(to.scales[row]);
}

void round_rows(const FrozenInputs& inputs, void* bands) {
  const FrozenInputs in = inputs;  // a copy that no store can alias
  const Index blocks = (in.columns + kTile - 1) / kTile;
  auto* const rounded = static_cast<RoundedBlock*>(bands);
  if (in.rows % kBandRows != 0)
    __builtin_memset(rounded + in.rows / kBandRows * blocks, 0, blocks * sizeof(RoundedBlock));
  for (Index row = 0; row < in.rows; ++row) {
    RoundedBlock* band = rounded + row / kBandRows * blocks;
    const auto own = static_cast<int>(row % kBandRows);
    Vector total = zero();
    for (Index block = 0; block < blocks; ++block) {
      FloatBlock x;
      read_block(in, row, block * kTile, x);
      total = total + round_block(x, in.rotates ? kRotationFactor : 1, own, band[block]);
    }
    band[blocks - 1].starts[own] = kWeightOffset != 0 ? sum_of_lanes(total) * -kWeightOffset : 0;
  }
}

// Each lane is one row of the weight, so one 32-bit multiplication scales four of its columns. A byte of the
// result is 128 + (half - 8) * factor, and never carries into the next.
HWY_NOINLINE void widen_int4(const Word* tile, Word* to) {
  const hn::Rebind<int8_t, Tag> bytes;
  const auto* factors = reinterpret_cast<const int8_t*>(tile + kTileWords / 2);
  for (int half = 0; half < 2; ++half) {
    for (Index row = 0; row < kTile; row += kLanes) {
      const Words factor =
          hn::BitCast(kWordTag, hn::PromoteTo(kIntTag, hn::LoadU(bytes, factors + half * kTile + row)));
      const Words start = splat_word(0x80808080) - factor * splat_word(0x08080808);
      for (Index at = row; at < kTileWords / 2; at += kTile) {
        const Words halves = hn::ShiftRightSame(load_words(tile + at), 4 * half) & splat_word(0x0F0F0F0F);
        store_words(halves * factor + start, to + half * kTileWords / 2 + at);
      }
    }
  }
}

// Sixteen bytes hold four rows by four columns, so a tile transposes by moving and shuffling those.
HWY_NOINLINE void transpose_tile(const Word* tile, Word* to) {
  alignas(16) static constexpr uint8_t kOrder[] = {0, 4, 8, 12, 1, 5, 9, 13, 2, 6, 10, 14, 3, 7, 11, 15};
  for (Index down = 0; down < 16; ++down) {
    RP_UNROLL for (Index across = 0; across < 16; ++across) {
      const auto* from = reinterpret_cast<const uint8_t*>(tile + across * kTile + down * 4);
      auto* square = reinterpret_cast<uint8_t*>(to + down * kTile + across * 4);
#if HWY_TARGET == HWY_SCALAR
      for (int i = 0; i < 16; ++i) square[i] = from[kOrder[i]];
#else
      const hn::Full128<uint8_t> tag;
      hn::StoreU(hn::TableLookupBytes(hn::LoadU(tag, from), hn::Load(tag, kOrder)), tag, square);
#endif
    }
  }
}

const uint8_t* pack_panel(const Tiles& tiles, uint8_t* panel) {
  const bool is_int4 = tiles.format == TileFormat::kInt4;
  if (kReadsTilesInPlace && !is_int4 && !tiles.backward) return tiles.first;
  alignas(kLineBytes) Word widened[kTileWords];
  alignas(kLineBytes) Word transposed[kTileWords];
  for (Index i = 0; i < tiles.count; ++i) {
    const auto* tile = reinterpret_cast<const Word*>(tiles.first + i * tiles.stride);
    Word* packed = reinterpret_cast<Word*>(panel) + i * kSteps * kTile;
    if (is_int4) {
      Word* to = kReadsTilesInPlace && !tiles.backward ? packed : widened;
      widen_int4(tile, to);
      tile = to;
    }
    if (tiles.backward) {
      transpose_tile(tile, kReadsTilesInPlace ? packed : transposed);
      tile = transposed;
    }
    if constexpr (!kReadsTilesInPlace) arrange_tile(tile, packed);
  }
  return panel;
}

HWY_NOINLINE void finish_rows(const FrozenResults& results, const float* sums, Index first_row, Index rows) {
  const FrozenResults out = results;
  for (Index row = 0; row < rows; ++row) finish_block(out, first_row + row, sums + row * kTile);
}

// Sets `totals` to a band's product with the panel. Each block prefetches `lines` of one of the next tiles.
HWY_NOINLINE void multiply_band(const RoundedBlock* __restrict band, Index blocks,
                                const Word* __restrict panel, float* __restrict totals, const uint8_t* next,
                                Index stride, Index lines) {
  constexpr int kCount = kBandRows * kBandVectors;
  // AVX-512 has registers for the floats too, which makes it an eighth faster.
  constexpr bool kHoldsTotals = HWY_TARGET == HWY_AVX3;
  _Pragma("GCC unroll 1") for (Index column = 0; column < kTile; column += kBandVectors * kLanes, lines = 0) {
    const auto at = [&](float* start, int i)
                        RP_INLINE { return start + i / kBandVectors * kTile + i % kBandVectors * kLanes; };
    Vector held[kCount];
    RP_UNROLL for (int i = 0; i < kCount; ++i) held[i] = splat(band[blocks - 1].starts[i / kBandVectors]);
    if constexpr (!kHoldsTotals) {
      RP_UNROLL for (int i = 0; i < kCount; ++i) Whole().store(held[i], at(totals + column, i));
    }
    for (Index block = 0; block < blocks; ++block) {
      for (Index line = 0; line < lines; ++line)
        __builtin_prefetch(next + block * stride + line * kLineBytes, 0, 2);
      Ints sums[kCount];
      RP_UNROLL for (Ints& sum : sums) sum = hn::Zero(kIntTag);
      multiply_block(band[block].words, panel + block * kSteps * kTile, column, sums);
      float* const start = as_base(totals + column);
      RP_UNROLL for (int i = 0; i < kCount; ++i) {
        held[i] = hn::MulAdd(hn::ConvertTo(kTag, sums[i]), splat(band[block].scales[i / kBandVectors]),
                             kHoldsTotals ? held[i] : load(at(start, i)));
        if constexpr (!kHoldsTotals) Whole().store(held[i], at(start, i));
      }
    }
    if constexpr (kHoldsTotals) {
      RP_UNROLL for (int i = 0; i < kCount; ++i) Whole().store(held[i], at(totals + column, i));
    }
  }
}

void integer_product(const IntegerProduct& p) {
  const Index bands = (p.rows + kBandRows - 1) / kBandRows;
  const Index lines = p.next.first != nullptr ? p.next.bytes / kLineBytes : 0;
  const Index share = (lines + bands - 1) / bands;
  alignas(kLineBytes) float totals[kBandRows * kTile];
  for (Index band = 0; band < bands; ++band) {
    const Index row = band * kBandRows;
    const Index rows = smaller(kBandRows, p.rows - row);
    const Index fetched = smaller(band * share, lines);
    // The results' lines arrive while their band is multiplied.
    for (Index r = row; r < row + rows; ++r) {
      for (Index at = r * p.results.stride; at < r * p.results.stride + kTile; at += kLineFloats) {
        __builtin_prefetch(p.results.c + at, 1);
        if (p.results.epilogue.addend != nullptr) __builtin_prefetch(p.results.epilogue.addend + at);
      }
    }
    multiply_band(static_cast<const RoundedBlock*>(p.bands) + band * p.blocks, p.blocks,
                  reinterpret_cast<const Word*>(p.panel), totals, p.next.first + fetched * kLineBytes,
                  p.next.stride, smaller(share, lines - fetched));
    finish_rows(p.results, totals, row, rows);
  }
}

void copy_rows(const FrozenInputs& in, float* to) {
  const Vector factor = splat(in.rotates ? kRotationFactor : 1);
  for (Index row = 0; row < in.rows; ++row) {
    for (Index column = 0; column < in.columns; column += kTile, to += kTile) {
      FloatBlock x;
      read_block(in, row, column, x);
      RP_UNROLL for (int v = 0; v < kBlockVectors; ++v) Whole().store(x[v] * factor, to + v * kLanes);
    }
  }
}

void widen_tile(const uint8_t* bytes, TileFormat format, float* to) {
  const auto* tile = reinterpret_cast<const Word*>(bytes);
  alignas(kLineBytes) Word widened[kTileWords];
  if (format == TileFormat::kInt4) {
    widen_int4(tile, widened);
    tile = widened;
  }
  const Index per_word = format == TileFormat::kBFloat16 ? 2 : 4;
  for (Index column = 0; column < kTile; column += per_word, tile += kTile, to += per_word * kTile) {
    for (Index row = 0; row < kTile; row += kLanes) {
      const Words words = load_words(tile + row);
      if (per_word == 2) {
        Whole().store(hn::BitCast(kTag, hn::ShiftLeft<16>(words)), to + row);
        Whole().store(hn::BitCast(kTag, words & splat_word(0xFFFF0000)), to + kTile + row);
        continue;
      }
      RP_UNROLL for (int i = 0; i < 4; ++i) {
        const Ints code = hn::BitCast(kIntTag, hn::ShiftRightSame(words, 8 * i) & splat_word(0xFF));
        Whole().store(hn::ConvertTo(kTag, code) - splat(128), to + i * kTile + row);
      }
    }
  }
}

void weigh_rows(const FrozenInputs& in, const float* weights, float* sums) {
  for (Index row = 0; row < in.rows; ++row) {
    const float* x = in.x + row * in.stride;
    sums[row] = sum_over(in.columns, [&](Index i) RP_INLINE {
      return weights != nullptr ? load(x + i) * load(weights + i) : load(x + i);
    });
  }
}

double spin_dot_products(Index iterations) {
  constexpr int kChains = 12;  // as in `spin_multiply_add`
  volatile uint32_t opaque = 1;
  const Words operand = splat_word(opaque);
  Ints chains[kChains];
  RP_UNROLL for (Ints& chain : chains) chain = hn::BitCast(kIntTag, splat_word(opaque));
  for (Index iteration = 0; iteration < iterations; ++iteration) {
    RP_UNROLL for (Ints& chain : chains) chain = dot_words(chain, operand, operand);
  }
  RP_UNROLL for (const Ints& chain : chains) opaque = hn::GetLane(hn::BitCast(kWordTag, chain));
  return 2.0 * kChains * kProductsPerDot * static_cast<double>(iterations);
}

}  // namespace

extern const FrozenLoops kFrozenLoops;

constinit const FrozenLoops kFrozenLoops = {
    .name = RP_QUOTE(RP_ISA),
    .band_rows = kBandRows,
    .block_bytes = sizeof(RoundedBlock),
    .panel_bytes = kSteps * kTile * sizeof(Word),
    .round_rows = round_rows,
    .pack_panel = pack_panel,
    .integer_product = integer_product,
    .copy_rows = copy_rows,
    .widen_tile = widen_tile,
    .finish_rows = finish_rows,
    .weigh_rows = weigh_rows,
    .spin_dot_products = spin_dot_products,
};

}  // namespace redpoll::kernels::RP_ISA
