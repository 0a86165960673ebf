#include "federation/store.h"

#include <numeric>

namespace redpoll {

std::string_view name_of(TaskState state) {
  switch (state) {
    case TaskState::kOpen: return "open";
    case TaskState::kAccepted: return "accepted";
    case TaskState::kMisshapen: return "misshapen";
    case TaskState::kNotFinite: return "not_finite";
    case TaskState::kOutOfRange: return "out_of_range";
    case TaskState::kDeclined: return "declined";
    case TaskState::kExpired: return "expired";
    case TaskState::kSurplus: return "surplus";
  }
  return "unknown";
}

int64_t TaskCounts::refused() const {
  return (*this)[TaskState::kMisshapen] + (*this)[TaskState::kNotFinite] + (*this)[TaskState::kOutOfRange];
}

int64_t TaskCounts::total() const { return std::accumulate(by_state.begin(), by_state.end(), int64_t{0}); }

}  // namespace redpoll
