// Requests a second from each address.
#pragma once

#include <chrono>
#include <string>
#include <unordered_map>

namespace redpoll::http {

using Clock = std::chrono::steady_clock;

class RateLimiter {
 public:
  /// A source that was quiet may send two seconds' worth at once.
  explicit RateLimiter(double per_second);

  /// Zero if the request may pass, which then counts; otherwise how long until one may.
  Clock::duration wait_for(const std::string& source, Clock::time_point now);

  /// Forgets those that have all of their allowance.
  void tidy(Clock::time_point now);

 private:
  Clock::duration cost_;                                         // of a request
  std::unordered_map<std::string, Clock::time_point> paid_off_;  // when each has its whole allowance again
};

}  // namespace redpoll::http
