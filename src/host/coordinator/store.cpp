#include "host/coordinator/store.h"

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
    case TaskState::kStale: return "stale";
    case TaskState::kReturned: return "returned";
    case TaskState::kOutlier: return "outlier";
  }
  return "unknown";
}

std::string_view name_of(Phase phase) {
  switch (phase) {
    case Phase::kRunning: return "running";
    case Phase::kPaused: return "paused";
    case Phase::kFinished: return "finished";
    case Phase::kCancelled: return "cancelled";
    case Phase::kGaveUp: return "gave_up";
  }
  return "unknown";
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
