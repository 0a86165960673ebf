// Limits the requests a second from each address, by a token bucket that is kept as one time (GCRA).
#pragma once

#include <chrono>
#include <string>
#include <unordered_map>

namespace redpoll::http {

using Clock = std::chrono::steady_clock;

class RateLimiter {
 public:
  /// A source that was quiet may send as many at once as it could in the time `burst`.
  explicit RateLimiter(double per_second, Clock::duration burst = std::chrono::seconds(2));

  /// Zero if the request may pass, which then counts; otherwise how long until one may.
  Clock::duration wait_for(const std::string& source, Clock::time_point now);

  /// Forgets the sources whose buckets are full.
  void prune(Clock::time_point now);

 private:
  Clock::duration burst_;
  Clock::duration cost_;                                            // the time that refills one request
  std::unordered_map<std::string, Clock::time_point> refilled_at_;  // when each source's bucket is full again
};

}  // namespace redpoll::http
