// What happens to a result before it leaves its register.
#pragma once

#include "kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

/// Of the result at `place`, in `column`. Tiles apply the same stages to all their vectors at once.
HWY_INLINE Vector finish(const Epilogue& epilogue, Vector x, Index place, Index column) {
  if (epilogue.bias != nullptr) x = x + load(epilogue.bias + column);
  if (epilogue.addend != nullptr) x = x + load(epilogue.addend + place);
  if (epilogue.relu) x = relu(x);
  if (epilogue.gate != nullptr) x = gate(x, load(epilogue.gate + place));
  return x;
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
