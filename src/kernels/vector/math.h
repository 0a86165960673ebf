// Transcendental functions that are right everywhere. Highway's give plausible wrong numbers outside their
// ranges, exp(200) = 0 and log(NaN) = 89 among them, which would hide a diverging model.
#pragma once

#include <hwy/contrib/math/math-inl.h>

#include "kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

constexpr float kLargestExponent = 88.72283F;  // log of the largest float

HWY_INLINE Vector clamped(Vector x, float low, float high) {
  return hn::Min(hn::Max(x, splat(low)), splat(high));
}

// For a function that overflows where exp does. Adding infinity to x keeps a NaN.
HWY_INLINE Vector or_overflow(Vector x, Vector y) {
  return hn::IfThenElse(x <= splat(kLargestExponent), y, x + splat(kInfinity));
}

HWY_INLINE Vector exp(Vector x) {
  return or_overflow(x, hn::Exp(kTag, clamped(x, -105.0F, kLargestExponent)));
}

HWY_INLINE Vector expm1(Vector x) {
  return or_overflow(x, hn::Expm1(kTag, clamped(x, -104.0F, kLargestExponent)));
}

// For y = log(x), where x may be zero, negative, infinite or NaN.
HWY_INLINE Vector with_log_edges(Vector x, Vector y) {
  const Vector of_not_positive = hn::IfThenElse(x == zero(), splat(-kInfinity), splat(__builtin_nanf("")));
  return hn::IfThenElse(x > zero(), hn::IfThenElse(x < splat(kInfinity), y, x), of_not_positive);
}

HWY_INLINE Vector log(Vector x) { return with_log_edges(x, hn::Log(kTag, x)); }

HWY_INLINE Vector log1p(Vector x) { return with_log_edges(x + splat(1), hn::Log1p(kTag, x)); }

HWY_INLINE Vector tanh(Vector x) { return hn::IfThenElse(hn::IsNaN(x), x, hn::Tanh(kTag, x)); }

HWY_INLINE Vector sigmoid(Vector x) { return splat(1) / (splat(1) + exp(hn::Neg(x))); }

/// Coefficients from the constant term up.
template <class... Higher>
HWY_INLINE Vector polynomial(Vector x, float constant, Higher... higher) {
  if constexpr (sizeof...(higher) == 0) {
    return splat(constant);
  } else {
    return hn::MulAdd(polynomial(x, higher...), x, splat(constant));
  }
}

// Least-squares fits at Chebyshev nodes: erf(x) / x in x^2 below 1, and log(erfc(x)) in x - 1 from there to
// 4, where erf is 1 in a float. The relative error is under 2e-7.
HWY_INLINE Vector erf(Vector x) {
  const Vector size = hn::Abs(x);
  const Vector near = x * polynomial(x * x, 1.128379166F, -3.761262690e-1F, 1.128359746e-1F, -2.685432880e-2F,
                                     5.189311943e-3F, -8.018854993e-4F, 7.882497110e-5F);
  const Vector log_rest =
      polynomial(clamped(size, 1, 4) - splat(1), -1.849605511F, -2.638967434F, -8.431084134e-1F,
                 -4.155608832e-2F, 1.002853819e-2F, -1.991370868e-3F, 2.786345448e-4F, -1.958567299e-5F);
  return hn::IfThenElse(size >= splat(1), hn::CopySign(splat(1) - hn::Exp(kTag, log_rest), x), near);
}

}  // namespace redpoll::kernels::RP_ISA
