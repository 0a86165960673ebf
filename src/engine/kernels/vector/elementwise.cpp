// One loop per scalar function, and random numbers.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/math.h"

namespace redpoll::kernels::RP_ISA {
namespace {

template <Vector (*kApply)(Vector)>
void unary(float* out, const float* const* operands, Index count) {
  const float* a = operands[0];
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE { lanes.store(kApply(load(a + i)), out + i); });
}

template <Vector (*kApply)(Vector, Vector)>
void binary(float* out, const float* const* operands, Index count) {
  const float* a = operands[0];
  const float* b = operands[1];
  for_each_vector(
      count, [&](Index i, auto lanes) RP_INLINE { lanes.store(kApply(load(a + i), load(b + i)), out + i); });
}

template <Vector (*kApply)(Vector, Vector, Vector)>
void ternary(float* out, const float* const* operands, Index count) {
  const float* a = operands[0];
  const float* b = operands[1];
  const float* c = operands[2];
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE {
    lanes.store(kApply(load(a + i), load(b + i), load(c + i)), out + i);
  });
}

// For functions that are rare in a step, or have too many special cases: the C library, one value at a time.
template <class Apply>
MapLoop scalar_loop(Apply /*apply*/) {
  return [](float* out, const float* const* operands, Index count) {
    for (Index i = 0; i < count; ++i) {
      if constexpr (requires { Apply()(0.0F); }) {
        out[i] = Apply()(operands[0][i]);
      } else {
        out[i] = Apply()(operands[0][i], operands[1][i]);
      }
    }
  };
}

HWY_INLINE Vector from_mask(Mask holds) { return hn::IfThenElseZero(holds, splat(1)); }

HWY_INLINE Vector negate(Vector a) { return hn::Neg(a); }
HWY_INLINE Vector absolute(Vector a) { return hn::Abs(a); }
HWY_INLINE Vector round_down(Vector a) { return hn::Floor(a); }
HWY_INLINE Vector square_root(Vector a) { return hn::Sqrt(a); }
HWY_INLINE Vector add(Vector a, Vector b) { return a + b; }
HWY_INLINE Vector subtract(Vector a, Vector b) { return a - b; }
HWY_INLINE Vector multiply(Vector a, Vector b) { return a * b; }
HWY_INLINE Vector divide(Vector a, Vector b) { return a / b; }
HWY_INLINE Vector equal(Vector a, Vector b) { return from_mask(a == b); }
HWY_INLINE Vector less(Vector a, Vector b) { return from_mask(a < b); }
HWY_INLINE Vector less_equal(Vector a, Vector b) { return from_mask(a <= b); }
HWY_INLINE Vector select(Vector condition, Vector a, Vector b) {
  return hn::IfThenElse(condition == zero(), b, a);
}

HWY_INLINE Vector gelu(Vector x) { return x * Normal(x).below; }
HWY_INLINE Vector silu(Vector x) { return x / (splat(1) + exp(hn::Neg(x))); }
HWY_INLINE Vector sigmoid_gradient(Vector g, Vector y) { return g * (splat(1) - y) * y; }
HWY_INLINE Vector tanh_gradient(Vector g, Vector y) { return g * hn::NegMulAdd(y, y, splat(1)); }

HWY_INLINE Vector gelu_gradient(Vector g, Vector x) {
  const Normal normal(x);
  return g * hn::MulAdd(x, normal.density(), normal.below);
}

HWY_INLINE Vector silu_gradient(Vector g, Vector x) {
  const Vector share = sigmoid(x);
  return g * share * hn::MulAdd(x, splat(1) - share, splat(1));
}

using WordTag = hn::RebindToUnsigned<Tag>;
using Words = hn::Vec<WordTag>;

// The 32-bit finaliser of MurmurHash3, a bijection in which each input bit flips about half of the output.
HWY_INLINE Words scramble(Words x) {
  x = hn::Xor(x, hn::ShiftRight<16>(x)) * hn::Set(WordTag(), 0x85EBCA6BU);
  x = hn::Xor(x, hn::ShiftRight<13>(x)) * hn::Set(WordTag(), 0xC2B2AE35U);
  return hn::Xor(x, hn::ShiftRight<16>(x));
}

}  // namespace

MapLoop map_loop(Function function) {
  using enum Function;
  switch (function) {
    case kNegate: return unary<negate>;
    case kAbs: return unary<absolute>;
    case kRelu: return unary<relu>;
    case kFloor: return unary<round_down>;
    case kRound: return scalar_loop([](float a) { return __builtin_rintf(a); });
    case kSqrt: return unary<square_root>;
    case kExp: return unary<exp>;
    case kExpm1: return unary<expm1>;
    case kLog: return unary<log>;
    case kLog1p: return unary<log1p>;
    case kTanh: return unary<tanh>;
    case kSigmoid: return unary<sigmoid>;
    case kErf: return unary<erf>;
    case kSin: return scalar_loop([](float a) { return __builtin_sinf(a); });
    case kCos: return scalar_loop([](float a) { return __builtin_cosf(a); });
    case kGelu: return unary<gelu>;
    case kSilu: return unary<silu>;
    case kCappedRelu: return binary<capped_relu>;
    case kGeluGradient: return binary<gelu_gradient>;
    case kSiluGradient: return binary<silu_gradient>;
    case kSigmoidGradient: return binary<sigmoid_gradient>;
    case kTanhGradient: return binary<tanh_gradient>;
    case kCappedGate: return ternary<capped_gate>;
    case kAdd: return binary<add>;
    case kSubtract: return binary<subtract>;
    case kMultiply: return binary<multiply>;
    case kDivide: return binary<divide>;
    case kFmod: return scalar_loop([](float a, float b) { return __builtin_fmodf(a, b); });
    case kPower: return scalar_loop([](float a, float b) { return __builtin_powf(a, b); });
    case kAtan2: return scalar_loop([](float a, float b) { return __builtin_atan2f(a, b); });
    case kMaximum: return binary<maximum>;
    case kMinimum: return binary<minimum>;
    case kGate: return binary<gate>;
    case kEqual: return binary<equal>;
    case kLess: return binary<less>;
    case kLessEqual: return binary<less_equal>;
    case kSelect: return ternary<select>;
    case kBitAnd:
    case kBitXor: break;  // of integers only
  }
  return nullptr;
}

void rotary(const RotaryRows& rows) {
  RotaryRows r = rows;  // a copy that no store can alias
  // The adjoint turns the other way, and swaps the two halves' sines.
  const Vector sign = splat(r.adjoint ? -1 : 1);
  const Index first_sine = r.adjoint ? r.half : 0;
  for (; r.rows > 0;
       --r.rows, r.x += r.strides[0], r.cos += r.strides[1], r.sin += r.strides[2], r.y += r.strides[3]) {
    for_each_vector(r.half, [&](Index i, auto lanes) RP_INLINE {
      const Vector low = load(r.x + i);
      const Vector high = load(r.x + r.half + i);
      lanes.store(low * load(r.cos + i) - high * sign * load(r.sin + first_sine + i), r.y + i);
      lanes.store(high * load(r.cos + r.half + i) + low * sign * load(r.sin + r.half - first_sine + i),
                  r.y + r.half + i);
    });
  }
}

void uniform(uint64_t key, Index first, Index count, float* out) {
  const Words low = hn::Set(WordTag(), static_cast<uint32_t>(key));
  const Words high = hn::Set(WordTag(), static_cast<uint32_t>(key >> 32U));
  const Words lane = hn::Iota(WordTag(), 0);
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE {
    const Words counter = lane + hn::Set(WordTag(), static_cast<uint32_t>(first + i));
    const Words bits =
        hn::ShiftRight<8>(scramble(hn::Xor(scramble(counter + low), high)));  // a float holds 24
    lanes.store(hn::ConvertTo(kTag, hn::BitCast(hn::RebindToSigned<Tag>(), bits)) * splat(0x1p-24F), out + i);
  });
}

}  // namespace redpoll::kernels::RP_ISA
