// The scalar functions that `Map` applies. A boolean is 1 or 0, so logic needs no functions of its own.
//
// The order matters: primitives/elementwise.cpp tests for ranges of these.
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
  // Fused forms, which only the compiler makes; see compile/graph_passes/patterns.cpp.
  kGelu,
  kSilu,
  kCappedRelu,    // of (x, cap)
  kGeluGradient,  // this and the next take (gradient, x)
  kSiluGradient,
  kSigmoidGradient,  // this and the next take (gradient, y)
  kTanhGradient,
  kCappedGate,  // of (gradient, y, cap): the gradient of kCappedRelu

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
