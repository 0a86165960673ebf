#include "services/http/rate_limiter.h"

#include <algorithm>

namespace redpoll::http {

RateLimiter::RateLimiter(double per_second, Clock::duration burst)
    : burst_(burst),
      cost_(std::chrono::duration_cast<Clock::duration>(
          std::chrono::duration<double>(per_second > 0 ? std::min(1 / per_second, 86'400.0) : 0))) {}

Clock::duration RateLimiter::wait_for(const std::string& source, Clock::time_point now) {
  if (cost_ == Clock::duration::zero()) return {};
  Clock::time_point& refilled_at = refilled_at_[source];
  refilled_at = std::max(refilled_at, now);
  const Clock::duration excess = refilled_at + cost_ - now - std::max<Clock::duration>(burst_, cost_);
  if (excess > Clock::duration::zero()) return excess;
  refilled_at += cost_;
  return {};
}

void RateLimiter::prune(Clock::time_point now) {
  std::erase_if(refilled_at_, [&](const auto& entry) { return entry.second <= now; });
}

}  // namespace redpoll::http
