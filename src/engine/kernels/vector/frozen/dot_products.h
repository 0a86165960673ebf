// What differs between processors in an integer product: how a block's bytes are arranged, and the
// instructions that multiply them. product.cpp has the tiling.
//
// Each variant defines
//
//   kBandRows, kBandVectors   the register tile
//   kSteps                    the 32-bit words that hold 64 inputs
//   kWeightOffset             what each weight has added to it, where the instruction wants it unsigned
//   place_inputs              puts 64 rounded inputs of one row among a band's words
//   arrange_tile              from a tile of int8 to a packed one; absent if kReadsTilesInPlace
//   multiply_block            adds the products of a band's block and some columns of a packed tile
#pragma once

#include "engine/kernels/frozen/loops.h"
#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

using IntTag = hn::RebindToSigned<Tag>;
using WordTag = hn::RebindToUnsigned<Tag>;
using Ints = hn::Vec<IntTag>;
using Words = hn::Vec<WordTag>;
/// Four bytes of a tile or of a band.
using Word [[gnu::may_alias]] = uint32_t;

constexpr IntTag kIntTag;
constexpr WordTag kWordTag;
constexpr Index kTileWords = kTile * kTile / 4;

HWY_INLINE Words load_words(const Word* from) { return hn::LoadU(kWordTag, from); }
HWY_INLINE void store_words(Words x, Word* to) { hn::StoreU(x, kWordTag, to); }
HWY_INLINE Words splat_word(uint32_t word) { return hn::Set(kWordTag, word); }

#if HWY_TARGET == HWY_NEON  // Both operands are signed bytes.

constexpr int kSteps = 16;
constexpr int kWeightOffset = 0;
constexpr bool kReadsTilesInPlace = false;

HWY_INLINE int8x16_t load_bytes(const Word* from) { return vreinterpretq_s8_u32(vld1q_u32(from)); }
HWY_INLINE Words load_signed(const Word* from) { return load_words(from) ^ splat_word(0x80808080); }

#if defined(__ARM_FEATURE_MATMUL_INT8)  // smmla multiplies two rows by two columns, eight deep.

constexpr int kBandRows = 8;
constexpr int kBandVectors = 2;
constexpr int kProductsPerDot = 32;

HWY_INLINE Ints dot(Ints sums, int8x16_t weights, int8x16_t inputs) {
  return Ints(vmmlaq_s32(sums.raw, inputs, weights));
}

HWY_INLINE void place_inputs(const int8_t* codes, int row, Word* words) {
  for (int step = 0; step < 8; ++step)
    __builtin_memcpy(words + (step * kBandRows + row) * 2, codes + step * 8, 8);
}

HWY_INLINE void arrange_tile(const Word* tile, Word* to) {
  for (Index step = 0; step < 8; ++step, tile += 2 * kTile) {
    for (Index column = 0; column < kTile; column += 4, to += 8)
      vst2q_u32(to, uint32x4x2_t{{load_signed(tile + column).raw, load_signed(tile + kTile + column).raw}});
  }
}

HWY_INLINE void multiply_block(const Word* inputs, const Word* tile, Index column,
                               Ints (&sums)[kBandRows * kBandVectors]) {
  constexpr int kAcross = 2 * kBandVectors;
  Ints squares[kBandRows / 2 * kAcross];
  RP_UNROLL for (Ints& square : squares) square = hn::Zero(kIntTag);
  tile += 2 * column;
  _Pragma("GCC unroll 2") for (int step = 0; step < 8; ++step, inputs += 2 * kBandRows, tile += 2 * kTile) {
    RP_UNROLL for (int i = 0; i < kBandRows / 2 * kAcross; ++i) squares[i] =
        dot(squares[i], load_bytes(tile + i % kAcross * 4), load_bytes(inputs + i / kAcross * 4));
  }
  RP_UNROLL for (int i = 0; i < kBandRows * kBandVectors; ++i) {
    const int row = i / kBandVectors;
    const Ints* pair = squares + row / 2 * kAcross + i % kBandVectors * 2;
    sums[i] = row % 2 == 0 ? hn::ConcatLowerLower(kIntTag, pair[1], pair[0])
                           : hn::ConcatUpperUpper(kIntTag, pair[1], pair[0]);
  }
}

#else

constexpr int kBandRows = 4;
constexpr int kBandVectors = 4;
constexpr int kProductsPerDot = 16;

// Each lane adds the dot product of its four weights with the four inputs in lane `kLane`.
template <int kLane = 0>
HWY_INLINE Ints dot(Ints sums, int8x16_t weights, int8x16_t inputs) {
#if defined(__ARM_FEATURE_DOTPROD)
  return Ints(vdotq_laneq_s32(sums.raw, weights, inputs, kLane));
#else  // Two products of bytes fit in 16 bits, since no input is -128.
  const int8x16_t four = vreinterpretq_s8_s32(vdupq_laneq_s32(vreinterpretq_s32_s8(inputs), kLane));
  const int16x8_t low = vmull_s8(vget_low_s8(weights), vget_low_s8(four));
  return Ints(vpadalq_s16(sums.raw, vpaddq_s16(low, vmull_high_s8(weights, four))));
#endif
}

HWY_INLINE void place_inputs(const int8_t* codes, int row, Word* words) {
  __builtin_memcpy(words + row * kSteps, codes, kTile);
}

HWY_INLINE void arrange_tile(const Word* tile, Word* to) {
  for (Index i = 0; i < kTileWords; i += kLanes) store_words(load_signed(tile + i), to + i);
}

HWY_INLINE void multiply_block(const Word* inputs, const Word* tile, Index column,
                               Ints (&sums)[kBandRows * kBandVectors]) {
  tile += column;
  _Pragma("GCC unroll 1") for (int step = 0; step < kSteps; step += 4) {
    int8x16_t rows[kBandRows];
    RP_UNROLL for (int r = 0; r < kBandRows; ++r) rows[r] = load_bytes(inputs + r * kSteps + step);
    const auto add_lane = [&]<class Lane>(Lane) RP_INLINE {
      const Word* weights = tile + (step + Lane::kSize) * kTile;
      RP_UNROLL for (int i = 0; i < kBandRows * kBandVectors; ++i) sums[i] =
          dot<Lane::kSize>(sums[i], load_bytes(weights + i % kBandVectors * 4), rows[i / kBandVectors]);
    };
    add_lane(Group<0>());
    add_lane(Group<1>());
    add_lane(Group<2>());
    add_lane(Group<3>());
  }
}

#endif

HWY_INLINE Ints dot_words(Ints sums, Words weights, Words inputs) {
  return dot(sums, vreinterpretq_s8_u32(weights.raw), vreinterpretq_s8_u32(inputs.raw));
}

#else  // The weights stay unsigned, and a word of inputs is broadcast.

constexpr int kBandRows = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_AVX2 ? 6 : 4;
constexpr int kBandVectors = 2;
constexpr int kWeightOffset = 128;

#if defined(__AVX512VNNI__) || HWY_TARGET == HWY_SCALAR  // four bytes to a word

constexpr int kSteps = 16;
constexpr bool kReadsTilesInPlace = true;

HWY_INLINE Ints dot_words(Ints sums, Words weights, Words inputs) {
#if HWY_TARGET == HWY_SCALAR
  for (unsigned shift = 0; shift < 32; shift += 8)
    sums.raw += static_cast<uint8_t>(weights.raw >> shift) * static_cast<int8_t>(inputs.raw >> shift);
#else  // With the intrinsic, g++ 12 copies each sum from register to register.
  auto raw = sums.raw;
  __asm__("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(inputs.raw));
  sums.raw = raw;
#endif
  return sums;
}

HWY_INLINE void place_inputs(const int8_t* codes, int row, Word* words) {
  __builtin_memcpy(words + row * kSteps, codes, kTile);
}

void arrange_tile(const Word* tile, Word* to);

#else  // Two 16-bit numbers to a word: first each word's even bytes, then its odd ones. `vpmaddubsw` would
       // take bytes, but saturates.

constexpr int kSteps = 32;
constexpr bool kReadsTilesInPlace = false;

HWY_INLINE Ints dot_words(Ints sums, Words weights, Words inputs) {
#if HWY_TARGET == HWY_WASM
  return sums + Ints{wasm_i32x4_dot_i16x8(weights.raw, inputs.raw)};
#else  // One statement, or g++ would keep the products of many steps alive and spill them.
  auto raw = sums.raw;
  decltype(raw) products;
  __asm__("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0"
          : "+v"(raw), "=&v"(products)
          : "v"(weights.raw), "v"(inputs.raw));
  return Ints{raw};
#endif
}

HWY_INLINE void place_inputs(const int8_t* codes, int row, Word* words) {
  const hn::Repartition<int16_t, Tag> halves;
  for (Index i = 0; i < kSteps / 2; i += kLanes) {
    const auto both = hn::BitCast(halves, load_words(reinterpret_cast<const Word*>(codes) + i));
    Word* to = words + row * kSteps + i;
    store_words(hn::BitCast(kWordTag, hn::ShiftRight<8>(hn::ShiftLeft<8>(both))), to);
    store_words(hn::BitCast(kWordTag, hn::ShiftRight<8>(both)), to + kSteps / 2);
  }
}

HWY_INLINE void arrange_tile(const Word* tile, Word* to) {
  for (Index i = 0; i < kTileWords; i += kLanes) {
    store_words(load_words(tile + i) & splat_word(0x00FF00FF), to + i);
    store_words(hn::ShiftRight<8>(load_words(tile + i)) & splat_word(0x00FF00FF), to + kTileWords + i);
  }
}

#endif

constexpr int kProductsPerDot = kLanes * kTile / kSteps;

HWY_INLINE void multiply_block(const Word* inputs, const Word* tile, Index column,
                               Ints (&sums)[kBandRows * kBandVectors]) {
  tile += column;
  _Pragma("GCC unroll 2") for (int step = 0; step < kSteps; ++step, tile += kTile) {
    Words weights[kBandVectors];
    RP_UNROLL for (int v = 0; v < kBandVectors; ++v) weights[v] = load_words(tile + v * kLanes);
    RP_UNROLL for (int i = 0; i < kBandRows * kBandVectors; ++i) sums[i] =
        dot_words(sums[i], weights[i % kBandVectors], splat_word(inputs[i / kBandVectors * kSteps + step]));
  }
}

#endif

}  // namespace redpoll::kernels::RP_ISA
