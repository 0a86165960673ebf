#include "device/update/blt.h"

#include <algorithm>

namespace redpoll {

int64_t max_participations_in(int64_t rounds, Participation limits) {
  return std::min(limits.max_rounds, (rounds + limits.separation - 1) / limits.separation);
}

}  // namespace redpoll
