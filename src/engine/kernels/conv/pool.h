// Max pooling and its adjoint; see graph::MaxPool.
#pragma once

#include "engine/kernels/conv/patches.h"

namespace redpoll::kernels {

class MaxPool {
 public:
  MaxPool(const Loops& loops, const Window& window, Index images, Index channels);

  void pool(const float* image, float* maxima, float* places, const Crew& crew) const;
  void unpool(const float* values, const float* places, float* image, const Crew& crew) const;

 private:
  Sight sight_of(const Patches::Visit& visit) const;

  const Loops* loops_;
  Window window_;
  Index images_;
  Picture input_;
  Patches patches_;
  std::vector<float> first_places_;  // beside the tables of the patches
};

}  // namespace redpoll::kernels
