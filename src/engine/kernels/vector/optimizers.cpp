// The optimisers' steps, in the order of operations of `torch.optim`.
#include "engine/kernels/vector/entry_points.h"
#include "engine/kernels/vector/epilogue.h"

namespace redpoll::kernels::RP_ISA {
namespace {

void sgd(const SgdStep& step, const float* gradient, float* weights, float* velocity, Index count) {
  const Descent descent(step);
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE {
    const Vector w = load(weights + i);
    Vector direction = descent.decayed(gradient != nullptr ? load(gradient + i) : zero(), w);
    if (velocity != nullptr) {
      const Vector next = descent.accelerated(direction, load(velocity + i));
      lanes.store(next, velocity + i);
      direction = descent.direction(direction, next);
    }
    lanes.store(descent.stepped(w, direction), weights + i);
  });
}

void adam(const AdamStep& step, const float* gradient, float* weights, float* first, float* second,
          float* largest, Index count) {
  const AdamStep s = step;
  for_each_vector(count, [&](Index i, auto lanes) RP_INLINE {
    const Vector w = load(weights + i);
    Vector g = load(gradient + i);
    if (s.weight_decay != 0) g = hn::MulAdd(splat(s.weight_decay), w, g);
    const Vector mean = hn::MulAdd(splat(s.first_share), g - load(first + i), load(first + i));
    Vector square = hn::MulAdd(splat(s.second_share) * g, g, splat(s.beta2) * load(second + i));
    lanes.store(mean, first + i);
    lanes.store(square, second + i);
    if (largest != nullptr) {
      square = maximum(load(largest + i), square);
      lanes.store(square, largest + i);
    }
    const Vector spread = hn::Sqrt(square) / splat(s.root_correction) + splat(s.epsilon);
    lanes.store(hn::NegMulAdd(splat(s.step_size), mean / spread, w * splat(s.weight_scale)), weights + i);
  });
}

}  // namespace

void step(const OptimizerStep& optimizer, const float* gradient, float* weights, Index count) {
  const auto buffer = [&](float* start) {
    return start != nullptr ? start + (weights - optimizer.weights) : nullptr;
  };
  if (optimizer.sgd != nullptr) return sgd(*optimizer.sgd, gradient, weights, buffer(optimizer.first), count);
  adam(*optimizer.adam, gradient, weights, buffer(optimizer.first), buffer(optimizer.second),
       buffer(optimizer.largest), count);
}

}  // namespace redpoll::kernels::RP_ISA
