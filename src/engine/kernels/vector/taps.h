// Walking the taps of a Sight.
#pragma once

#include "engine/kernels/vector/vector.h"

namespace redpoll::kernels::RP_ISA {

/// Calls `visit(a, b)` for each.
template <class Visitor>
HWY_INLINE void for_each_tap(const Grid& taps, Visitor visit) {
  for (Index row = 0; row < taps.down.count; ++row) {
    Index a = row * taps.down.a;
    Index b = row * taps.down.b;
    for (Index left = taps.across.count; left > 0; --left, a += taps.across.a, b += taps.across.b)
      visit(a, b);
  }
}

}  // namespace redpoll::kernels::RP_ISA
