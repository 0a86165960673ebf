// The scalar functions that `Map` applies. Truth is 1 or 0, so logic needs no functions of its own.
#pragma once

#include <cstdint>

namespace redpoll::graph {

enum class Function : uint8_t {
  kNegate,
  kAbs,
  kRelu,
  kFloor,
  kRound,  // ties to even
  kSqrt,
  kExp,
  kExpm1,
  kLog,
  kLog1p,
  kTanh,
  kSigmoid,
  kErf,
  kSin,
  kCos,
  // Only the compiler makes these, from the formulas that they stand for.
  kGelu,
  kSilu,
  kCappedRelu,    // of (x, cap)
  kGeluGradient,  // of (gradient, x), as the next
  kSiluGradient,
  kSigmoidGradient,  // of (gradient, y), as the next
  kTanhGradient,
  kCappedGate,  // of (gradient, y, cap)

  kAdd,
  kSubtract,
  kMultiply,
  kDivide,  // towards zero for integers
  kFmod,
  kPower,
  kAtan2,
  kMaximum,
  kMinimum,
  kGate,  // gate(a, b) is 0 where b <= 0, else a: the gradient of ReLU
  kEqual,
  kLess,
  kLessEqual,
  kBitAnd,
  kBitXor,
  kSelect,  // select(condition, a, b)
};

enum class Reduction : uint8_t { kSum, kProduct, kMaximum };

}  // namespace redpoll::graph
