// Giving the accesses of chains a common shape.
#pragma once

#include <optional>

#include "engine/compile/plan.h"

namespace redpoll::compile {

/// The coarsest shape of which both are mergers of neighbouring axes: [6, 4] and [2, 12] give [2, 3, 4].
std::optional<Shape> common_refinement(Shape a, Shape b);

/// The same elements in such a shape.
Access refined(const Access& access, const Shape& shape);

}  // namespace redpoll::compile
