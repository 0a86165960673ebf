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

/// How many consecutive values of an example share one of so many means, which are for all its values, or for
/// each channel, feature or value; 0 if they are for none of those.
int64_t normalisation_run(ShapeView example, int64_t means);

/// In the precision of the examples. `run` is that of `normalisation_run`.
void normalise(std::span<float> examples, int64_t run, const Scale& scale);
void normalise(std::span<double> examples, int64_t run, const Scale& scale);

bool has_large_mean(const Scale& scale);

}  // namespace redpoll
