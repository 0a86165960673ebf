// Transcendental functions that are right everywhere. Highway's give plausible wrong numbers outside their
// ranges, exp(200) = 0 and log(NaN) = 89 among them, which would hide a diverging model.
#pragma once

#include <hwy/contrib/math/math-inl.h>

#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

/// Coefficients from the constant term up.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

HWY_INLINE Vector clamped(Vector x, float low, float high) {
  return at_most(at_least(x, splat(low)), splat(high));
}

/// exp(x) as `2 * half_power * (1 + rest)`, for x from -87.5 to 89. Half the power of two is taken because
/// the whole of it overflows a little before exp does; at the lower end it is 0.
struct Exponential {
  HWY_INLINE explicit Exponential(Vector x) {
    // Adding this rounds to a whole number, and leaves that plus 126, a float's exponent, in the lowest bits.
    const Vector rounder = splat(0x1.8p23F + 126);
    const Vector shifted = hn::MulAdd(x, splat(1.44269504F), rounder);
    const Vector whole = shifted - rounder;
    half_power = hn::BitCast(kTag, hn::ShiftLeft<23>(hn::BitCast(hn::RebindToUnsigned<Tag>(), shifted)));
    // log(2) in two parts, of which the first multiplies exactly.
    const Vector r =
        hn::NegMulAdd(whole, splat(1.42860682e-6F), hn::NegMulAdd(whole, splat(0x1.62e4p-1F), x));
    // A minimax fit for |r| <= log(2) / 2, with a relative error of 1.3e-8.
    rest = hn::MulAdd(
        r * r, polynomial(r, 0.499999982F, 0.166665436F, 0.0416671998F, 0.00836652225F, 0.00138825297F), r);
  }

  HWY_INLINE Vector value() const { return hn::MulAdd(rest, splat(2), splat(2)) * half_power; }
  /// Without cancelling near 0.
  HWY_INLINE Vector half_of_one_less() const {
    return hn::MulAdd(rest, half_power, half_power - splat(0.5F));
  }

  Vector half_power;
  Vector rest;
};

HWY_INLINE Vector exp(Vector x) { return Exponential(clamped(x, -87.5F, 89)).value(); }
/// The same where x is not above 0.
HWY_INLINE Vector exp_of_negative(Vector x) { return Exponential(at_least(x, splat(-87.5F))).value(); }
HWY_INLINE Vector expm1(Vector x) {
  return splat(2) * Exponential(clamped(x, -87.5F, 89)).half_of_one_less();
}

// For y = log(x), where x may be zero, negative, infinite or NaN.
HWY_INLINE Vector with_log_edges(Vector x, Vector y) {
  const Vector of_not_positive = hn::IfThenElse(x == zero(), splat(-kInfinity), splat(__builtin_nanf("")));
  return hn::IfThenElse(x > zero(), hn::IfThenElse(x < splat(kInfinity), y, x), of_not_positive);
}

HWY_INLINE Vector log(Vector x) { return with_log_edges(x, hn::Log(kTag, x)); }

HWY_INLINE Vector log1p(Vector x) { return with_log_edges(x + splat(1), hn::Log1p(kTag, x)); }

// Past 10 it is 1 in a float.
HWY_INLINE Vector tanh(Vector x) {
  const Vector size = at_most(hn::Abs(x), splat(10));
  const Vector half = Exponential(size + size).half_of_one_less();
  return hn::CopySign(half / (half + splat(1)), x);
}

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

// Least-squares fits at Chebyshev nodes: erf(x) / x in x^2 below 1, and log(erfc(x)) in x - 1 from there to
// 4, where erf is 1 in a float. The relative error is under 2e-7.
HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = x * polynomial(x * x, 1.128379166F, -3.761262690e-1F, 1.128359746e-1F, -2.685432880e-2F,
                                     5.189311943e-3F, -8.018854993e-4F, 7.882497110e-5F);
  const Vector log_rest =
      polynomial(clamped(size, 1, 4) - splat(1), -1.849605511F, -2.638967434F, -8.431084134e-1F,
                 -4.155608832e-2F, 1.002853819e-2F, -1.991370868e-3F, 2.786345448e-4F, -1.958567299e-5F);
  return hn::IfThenElse(size >= splat(1), hn::CopySign(splat(1) - Exponential(log_rest).value(), x), near);
}

/// The standard normal distribution at x.
struct Normal {
  HWY_INLINE explicit Normal(Vector x) : bell(exp_of_negative(x * x * splat(-0.5F))) {
    // The tail over the bell, as a minimax fit in t. The tail's relative error is 4.2e-8 (1 + x^2).
    const Vector t = splat(1) / hn::MulAdd(hn::Abs(x), splat(0.3125F), splat(1));
    const Vector tail = bell * t *
                        polynomial(t, 0.124785848F, 0.123135311F, 0.119913865F, 0.074078432F, 0.0504397084F,
                                   0.0847338872F, -0.10560213F, 0.0285150992F);
    below = hn::IfThenElse(x < zero(), tail, splat(1) - tail);
  }

  HWY_INLINE Vector density() const { return bell * splat(0.398942280F); }

  Vector bell;
  Vector below;
};

}  // namespace redpoll::kernels::RP_ISA
