#include "services/server/core/pacing.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

constexpr double kMemorySeconds = 2;
constexpr double kQuietRate = 500;  // replies a second, which cost a few hundredths of a core
// With its jitter of a half either way, the least wait stays under a second.
constexpr double kMinWait = 400;
constexpr double kMaxWait = 600'000;

}  // namespace

double Pacing::rate(Time now) const {
  const double age = std::chrono::duration<double>(std::max(now - last_, Time(0))).count();
  return recent_ * std::exp(-age / kMemorySeconds) / kMemorySeconds;
}

// The wait grows with the square of the rate, so the rate settles at the cube root of the waiting devices:
// 1,800 a second for ten thousand, and 8,500 for a million.
Duration Pacing::next_wait(Time now) {
  recent_ = rate(now) * kMemorySeconds + 1;
  last_ = now;
  const double load = std::max(1.0, rate(now) / kQuietRate);
  const double wait = std::min(kMinWait * load * load, kMaxWait);
  return Duration(std::llround(wait * (0.5 + jitter_.uniform())));
}

}  // namespace redpoll
