// The vector type of the instruction set being built, and the loops that handle tails.
#pragma once

#include <hwy/highway.h>

#include "kernels/loops.h"

// With a flag missing, Highway would quietly choose an older target at half the speed.
static_assert(HWY_TARGET == RP_HIGHWAY_TARGET);

/// For lambdas in hot loops, where a call would push the vectors out of their registers.
#define RP_INLINE __attribute__((always_inline))

namespace redpoll::kernels::RP_ISA {

namespace hn = hwy::HWY_NAMESPACE;

using Tag = hn::ScalableTag<float>;
using Vector = hn::Vec<Tag>;
using Mask = hn::Mask<Tag>;

constexpr Tag kTag;
constexpr auto kLanes = static_cast<Index>(hn::MaxLanes(kTag));
constexpr float kInfinity = __builtin_inff();

static_assert(kLanes * sizeof(float) <= kOverread);

// Not std::min: the linker could hand this build's copy of that to code for older processors.
HWY_INLINE Index smaller(Index a, Index b) { return a < b ? a : b; }

HWY_INLINE Vector splat(float value) { return hn::Set(kTag, value); }
HWY_INLINE Vector zero() { return hn::Zero(kTag); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kTag, from); }
HWY_INLINE float sum_of_lanes(Vector x) { return hn::GetLane(hn::SumOfLanes(kTag, x)); }

/// All lanes of a vector.
struct Whole {
  HWY_INLINE void store(Vector x, float* to) const { hn::StoreU(x, kTag, to); }
  HWY_INLINE Vector or_else(Vector x, Vector /*other*/) const { return x; }
};

/// Only the first lanes. The others hold whatever lies past the operand, and must not count.
struct Part {
  HWY_INLINE explicit Part(Index lanes) : mask(hn::FirstN(kTag, static_cast<size_t>(lanes))) {}
  HWY_INLINE void store(Vector x, float* to) const { hn::BlendedStore(x, mask, kTag, to); }
  HWY_INLINE Vector or_else(Vector x, Vector other) const { return hn::IfThenElse(mask, x, other); }

  Mask mask;
};

/// Calls `visit(start, lanes)` for each vector of `count` floats, with `lanes` a Whole or a Part.
template <class Visitor>
HWY_INLINE void for_each_vector(Index count, Visitor visit) {
  Index start = 0;
  for (; start + kLanes <= count; start += kLanes) visit(start, Whole());
  if (kLanes > 1 && start < count) visit(start, Part(count - start));
}

/// `term(start)` summed over a run.
template <class Term>
HWY_INLINE float sum_over(Index count, Term term) {
  // Partial sums keep the rounding error of a long run small.
  constexpr Index kBlock = 64 * kLanes;
  Vector total = zero();
  for (Index first = 0; first < count; first += kBlock) {
    Vector partial = zero();
    for_each_vector(smaller(kBlock, count - first), [&](Index start, auto lanes) RP_INLINE {
      partial = partial + lanes.or_else(term(first + start), zero());
    });
    total = total + partial;
  }
  return sum_of_lanes(total);
}

// Each processor's own maximum treats NaN differently; these always pass it on.
HWY_INLINE Vector maximum(Vector a, Vector b) { return hn::IfThenElse(hn::Or(a > b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vector minimum(Vector a, Vector b) { return hn::IfThenElse(hn::Or(a < b, hn::IsNaN(a)), a, b); }
HWY_INLINE Vector relu(Vector x) { return hn::IfThenZeroElse(x < zero(), x); }
HWY_INLINE Vector gate(Vector x, Vector by) { return hn::IfThenZeroElse(by <= zero(), x); }

}  // namespace redpoll::kernels::RP_ISA
