// Some examples that own their numbers, as transforms change them and an app's data set gives them.
#pragma once

#include <cstdint>
#include <vector>

#include "base/tensor.h"

namespace redpoll {

/// A tensor for each input and each target of the model, with the example as its first axis.
struct Batch {
  std::vector<Tensor> inputs;
  std::vector<Tensor> labels;

  int64_t size() const { return inputs.empty() || inputs[0].shape().empty() ? 0 : inputs[0].shape()[0]; }
};

}  // namespace redpoll
