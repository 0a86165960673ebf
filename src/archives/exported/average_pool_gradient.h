// A joint graph has the gradient of average pooling as one operator, which our table lacks.
#pragma once

#include "archives/exported/recorder.h"

namespace redpoll::exported {

constexpr std::string_view kAveragePoolGradient = "aten.avg_pool2d_backward.default";

/// Records the same in other operators, with the same result. Says false and records nothing for any other
/// operation, and where windows overhang as with `ceil_mode`.
Result<bool> record_average_pool_gradient(const Operation& backward, Recorder& recorder);

}  // namespace redpoll::exported
