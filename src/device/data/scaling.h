// Applying a Scale to a batch of examples.
#pragma once

#include <cstdint>
#include <span>

#include "base/tensor.h"
#include "engine/model/data_description.h"

namespace redpoll {

/// Beyond this, float32 cannot tell a number from its near neighbours, so such a number stays a double until
/// its mean has been taken away.
constexpr double kLargeNumber = 1 << 20;

/// How many consecutive values of an example share a mean, if there are `means` of them: one in all, or one
/// for each channel, feature or value. 3 means give a run of 1024 for [3, 32, 32], and of 1 for [20, 3].
/// 0 if the number does not suit the shape.
int64_t normalisation_run(ShapeView example, int64_t means);

/// In the precision of the examples, which are floats or doubles. `run` is that of `normalisation_run`.
template <class Number>
void normalise(std::span<Number> examples, int64_t run, const Scale& scale);

/// Whether some mean is beyond `kLargeNumber`.
bool has_large_mean(const Scale& scale);

}  // namespace redpoll
