// Epilogues: what is applied to a result before it leaves its register.
#pragma once

#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

/// Vector `i` lies at `at(operand, i)` and in `column(i)`. It goes stage by stage, so that each flag is
/// tested once.
template <int kCount, class At, class Column>
HWY_INLINE void apply(const Epilogue& epilogue, Vector (&x)[kCount], At at, Column column) {
  if (const float* bias = epilogue.bias) {
    RP_UNROLL for (int i = 0; i < kCount; ++i) x[i] = x[i] + load(bias + column(i));
  }
  if (const float* addend = epilogue.addend) {
    RP_UNROLL for (int i = 0; i < kCount; ++i) x[i] = x[i] + load(at(addend, i));
  }
  if (epilogue.relu) {
    const Vector cap = splat(epilogue.cap != 0 ? epilogue.cap : kInfinity);
    RP_UNROLL for (Vector& one : x) one = capped_relu(one, cap);
  }
  if (const float* by = epilogue.gate) {
    // Without a cap, compare with NaN: nothing is >= NaN, not even infinity.
    const Vector cap = splat(epilogue.cap != 0 ? epilogue.cap : __builtin_nanf(""));
    RP_UNROLL for (int i = 0; i < kCount; ++i) x[i] = capped_gate(x[i], load(at(by, i)), cap);
  }
}

/// Applies the epilogue to vectors of one column of a result with `columns`, and stores them.
template <int kCount, class OffsetOf>
HWY_INLINE void finish_column(const Epilogue& epilogue, Vector (&x)[kCount], float* to, OffsetOf offset,
                              Index column, Index columns) {
  apply(
      epilogue, x, [&](const float* operand, int i) RP_INLINE { return operand + offset(i); },
      [&](int /*i*/) RP_INLINE { return column; });
  store_each(x, to, offset, columns - column);
}

/// `torch.optim.SGD`, for one vector of weights.
class Descent {
 public:
  HWY_INLINE explicit Descent(const SgdStep& step) : step_(step) {}

  HWY_INLINE Vector decayed(Vector gradient, Vector weights) const {
    return step_.weight_decay == 0 ? gradient : hn::MulAdd(splat(step_.weight_decay), weights, gradient);
  }
  HWY_INLINE Vector accelerated(Vector gradient, Vector velocity) const {
    return hn::MulAdd(splat(step_.gradient_share), gradient, splat(step_.momentum) * velocity);
  }
  HWY_INLINE Vector direction(Vector gradient, Vector velocity) const {
    return step_.nesterov ? hn::MulAdd(splat(step_.momentum), velocity, gradient) : velocity;
  }
  HWY_INLINE Vector stepped(Vector weights, Vector direction) const {
    return hn::NegMulAdd(splat(step_.learning_rate), direction, weights);
  }

 private:
  SgdStep step_;
};

}  // namespace redpoll::kernels::RP_ISA
