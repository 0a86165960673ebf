// The exporter leaves the gradient of average pooling as one operator, which no runtime has a kernel for.
#pragma once

#include <optional>

#include "formats/pte/dataflow.h"

namespace redpoll::pte {

/// Emits "aten.avg_pool2d_backward" as the gradient of a depthwise convolution. `pooled` is the tensor that
/// was pooled. Emits nothing unless every window has the same divisor.
std::optional<ValueRef> emit_pooling_gradient(Dataflow& flow, const Operation& backward,
                                              const TensorInfo& pooled);

}  // namespace redpoll::pte
