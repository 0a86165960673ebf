// Elementwise work on 64-bit integers. They are indices and labels, and few, so plain loops serve.
#pragma once

#include <optional>
#include <vector>

#include "engine/kernels/operand.h"

namespace redpoll::kernels {

/// Wraps around on overflow; dividing by zero gives zero. Not for kSelect or the functions of floats.
int64_t apply(Function function, int64_t a, int64_t b);

/// Applies a function of integers, or without a function a cast. Any operand may be stored as floats:
/// booleans, or either side of the cast.
class IntegerMap {
 public:
  IntegerMap(std::optional<Function> function, const std::vector<Layout>& inputs, const Layout& output);
  void operator()(const void* const* inputs, void* output) const;

 private:
  std::optional<Function> function_;
  std::vector<bool> integer_;  // the output, then the inputs, as in the loops
  LoopNest outer_;
  LoopNest::Loop inner_;
};

}  // namespace redpoll::kernels
