#include "host/coordinator/store.h"

#include <numeric>

namespace redpoll {

std::string_view name_of(TaskState state) {
  constexpr std::array kNames = {"open",    "accepted", "misshapen", "not_finite", "out_of_range", "declined",
                                 "expired", "surplus",  "stale",     "returned",   "outlier"};
  static_assert(kNames.size() == kTaskStates);
  return static_cast<size_t>(state) < kNames.size() ? kNames[static_cast<size_t>(state)] : "unknown";
}

std::string_view name_of(Phase phase) {
  constexpr std::array kNames = {"running", "paused", "finished", "cancelled", "gave_up"};
  static_assert(kNames.size() == static_cast<size_t>(Phase::kGaveUp) + 1);
  return static_cast<size_t>(phase) < kNames.size() ? kNames[static_cast<size_t>(phase)] : "unknown";
}

bool is_refusal(TaskState state) {
  return state == TaskState::kMisshapen || state == TaskState::kNotFinite ||
         state == TaskState::kOutOfRange || state == TaskState::kOutlier;
}

bool is_over(Phase phase) { return phase != Phase::kRunning && phase != Phase::kPaused; }

int64_t TaskCounts::refused() const {
  return (*this)[TaskState::kMisshapen] + (*this)[TaskState::kNotFinite] + (*this)[TaskState::kOutOfRange] +
         (*this)[TaskState::kOutlier];
}

int64_t TaskCounts::total() const { return std::accumulate(by_state.begin(), by_state.end(), int64_t{0}); }

}  // namespace redpoll
