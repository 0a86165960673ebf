// The loops of kernels/products/pair_loops.h, for AVX-512 BF16, which Highway 1.0.3 does not have.
#include "engine/kernels/products/pair_loops.h"
#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {
namespace {

constexpr int kTileRows = 6;
constexpr int kTileVectors = 4;

// The lanes that `count` elements fill.
HWY_INLINE __mmask16 lanes_of(Index count) {
  return count >= kLanes ? 0xFFFF : count <= 0 ? 0 : static_cast<__mmask16>((1U << count) - 1);
}

HWY_INLINE Vector load_some(const float* from, Index count) {
  return Vector{_mm512_maskz_loadu_ps(lanes_of(count), from)};
}

HWY_INLINE __m512i to_bfloat16(Vector low, Vector high) {
  return __builtin_bit_cast(__m512i, _mm512_cvtne2ps_pbh(high.raw, low.raw));
}

void pair_columns(const Pairing& pairing) {
  const Pairing p = pairing;  // a copy that no store can alias
  for (Index row = 0; row < p.rows; ++row) {
    const float* from = p.from + row * p.stride;
    for (Index i = 0; i < p.columns; i += 2 * kLanes) {
      const Index left = p.columns - i;
      _mm512_mask_storeu_epi32(
          p.to + row * p.to_stride + i / 2, lanes_of((left + 1) / 2),
          to_bfloat16(load_some(from + i, left), load_some(from + i + kLanes, left - kLanes)));
    }
  }
}

void pair_rows(const Pairing& pairing) {
  alignas(64) static constexpr uint16_t kInterleaved[] = {0,  16, 1,  17, 2,  18, 3,  19, 4,  20, 5,
                                                          21, 6,  22, 7,  23, 8,  24, 9,  25, 10, 26,
                                                          11, 27, 12, 28, 13, 29, 14, 30, 15, 31};
  const __m512i order = _mm512_load_si512(kInterleaved);
  const Pairing p = pairing;
  const auto pair = [&](Index row, Index i, Vector mean) RP_INLINE {
    const float* from = p.from + row * p.stride + i;
    const Vector next = row + 1 < p.rows ? load_some(from + p.stride, p.columns - i) - mean : zero();
    const __m512i halves = to_bfloat16(load_some(from, p.columns - i) - mean, next);
    _mm512_mask_storeu_epi32(p.to + row / 2 * p.to_stride + i, lanes_of(p.columns - i),
                             _mm512_permutexvar_epi16(order, halves));
  };
  if (!p.centres) {
    for (Index row = 0; row < p.rows; row += 2) {
      for (Index i = 0; i < p.columns; i += kLanes) pair(row, i, zero());
    }
    return;
  }
  for (Index i = 0; i < p.columns; i += kLanes) {
    Vector sum = zero();
    for (Index row = 0; row < p.rows; ++row)
      sum = sum + load_some(p.from + row * p.stride + i, p.columns - i);
    const Vector mean = sum / splat(static_cast<float>(p.rows));
    for (Index row = 0; row < p.rows; row += 2) pair(row, i, mean);
  }
}

// A last tile repeats its last row, and stores it once.
template <int kVectors>
HWY_NOINLINE void multiply_tile(const PairProduct& p, Index row, Index column) {
  const Index rows = smaller(kTileRows, p.rows - row);
  const __mmask16 last = lanes_of(p.columns - column - (kVectors - 1) * kLanes);
  const auto mask = [&](int v) RP_INLINE { return v == kVectors - 1 ? last : __mmask16{0xFFFF}; };
  const Index c_stride = p.c_stride;
  float* const c = p.c + row * c_stride + column;
  Index starts[kTileRows];
  __m512 sums[kTileRows][kVectors];
  RP_UNROLL for (int r = 0; r < kTileRows; ++r) {
    const Index own = smaller(r, rows - 1);
    starts[r] = (row + own) * p.a_strides.row;
    RP_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] =
        p.adds ? _mm512_maskz_loadu_ps(mask(v), c + own * c_stride + v * kLanes) : zero().raw;
  }
  const float* a = p.a;
  const float* b = p.b + column;
  for (Index k = 0; k < p.pairs; ++k, a += p.a_strides.column, b += p.b_stride) {
    Vector across[kVectors];
    RP_UNROLL for (int v = 0; v < kVectors; ++v) across[v] = load(b + v * kLanes);
    RP_UNROLL for (int r = 0; r < kTileRows; ++r) {
      const Vector one = splat(a[starts[r]]);
      // With the intrinsic, g++ 12 copies each sum from register to register.
      RP_UNROLL for (int v = 0; v < kVectors; ++v) {
        __m512 sum = sums[r][v];
        __asm__("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(one.raw), "v"(across[v].raw));
        sums[r][v] = sum;
      }
    }
  }
  RP_UNROLL for (int r = 0; r < kTileRows; ++r) {
    if (r >= rows) continue;
    RP_UNROLL for (int v = 0; v < kVectors; ++v)
        _mm512_mask_storeu_ps(c + r * c_stride + v * kLanes, mask(v), sums[r][v]);
  }
}

void product(const PairProduct& p) {
  constexpr void (*kTiles[])(const PairProduct&, Index, Index) = {multiply_tile<1>, multiply_tile<2>,
                                                                  multiply_tile<3>, multiply_tile<4>};
  for (Index column = 0; column < p.columns; column += kTileVectors * kLanes) {
    const auto tile = kTiles[smaller(kTileVectors, (p.columns - column + kLanes - 1) / kLanes) - 1];
    for (Index row = 0; row < p.rows; row += kTileRows) tile(p, row, column);
  }
}

}  // namespace

extern const PairLoops kPairLoops;

constinit const PairLoops kPairLoops = {
    .pair_columns = pair_columns, .pair_rows = pair_rows, .product = product};

}  // namespace redpoll::kernels::RP_ISA
