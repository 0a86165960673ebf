// The kernel of graph::Rotary.
#pragma once

#include "engine/kernels/matrix_nest.h"

namespace redpoll::kernels {

/// Every operand's last axis has stride 1.
class Rotary {
 public:
  Rotary(const Loops& loops, const std::vector<Layout>& inputs, const Layout& result, bool adjoint)
      : loops_(&loops), half_(result.shape.back() / 2), adjoint_(adjoint) {
    AxisOrder order = order_of(result.strides);
    std::erase(order, std::ssize(result.shape) - 1);
    outer_ = LoopNest::over(result.shape,
                            {inputs[0].strides, inputs[1].strides, inputs[2].strides, result.strides}, order);
    rows_ = outer_.take_innermost();
  }

  void operator()(const float* x, const float* cos, const float* sin, float* y,
                  const KernelContext& context) const {
    const Index count = element_count(outer_.sizes);
    const Strides& strides = rows_.strides;
    context.split(count * rows_.size * 4 * half_, [&](const Share& share) {
      for (auto [index, end] = share.of(count); index < end; ++index) {
        const auto at = offsets_at<4>(outer_, index);
        loops_->rotary(
            {.x = x + at[0],
             .cos = cos + at[1],
             .sin = sin + at[2],
             .y = y + at[3],
             .strides = {Index(strides[0]), Index(strides[1]), Index(strides[2]), Index(strides[3])},
             .rows = Index(rows_.size),
             .half = half_,
             .adjoint = adjoint_});
      }
    });
  }

 private:
  const Loops* loops_;
  Index half_;
  bool adjoint_;
  LoopNest outer_;
  LoopNest::Loop rows_;
};

}  // namespace redpoll::kernels
