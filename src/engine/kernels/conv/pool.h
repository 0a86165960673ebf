// Max pooling and its adjoint; see graph::MaxPool.
#pragma once

#include "engine/kernels/conv/patches.h"

namespace redpoll::kernels {

class MaxPool {
 public:
  MaxPool(const Loops& loops, const Window& window, Index images, Index channels);

  void pool(const float* image, float* maxima, float* argmax, const KernelContext& context) const;
  void unpool(const float* values, const float* argmax, float* image, const KernelContext& context) const;

 private:
  Stencil stencil_of(const Patches::Visit& visit) const;

  const Loops* loops_;
  Window window_;
  Index images_;
  ImageShape input_;
  Patches patches_;
  // For each pixel in the patches' tables, the argmax index of its first tap.
  std::vector<float> first_indices_;
};

}  // namespace redpoll::kernels
