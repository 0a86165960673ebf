#include "services/server/core/pacing.h"

#include <set>

#include "support/expect.h"

namespace redpoll {
namespace {

using namespace std::chrono_literals;

// Replies a second after two minutes, to devices that all come at once and then obey.
double settled_rate(size_t devices) {
  Pacing pacing;
  std::multiset<Time> arrivals;
  for (size_t i = 0; i < devices; ++i) arrivals.insert(Time(i / 20));
  int64_t replies = 0;
  while (*arrivals.begin() < 150s) {
    const Time now = arrivals.extract(arrivals.begin()).value();
    replies += now >= 120s ? 1 : 0;
    arrivals.insert(now + pacing.next_wait(now));
  }
  return static_cast<double>(replies) / 30;
}

TEST(Pacing, IsUnderASecondWhenQuietAndFollowsTheLoad) {
  Pacing pacing;
  std::set<Duration> waits;
  for (Time now{}; now < 10s; now += 10ms) waits.insert(pacing.next_wait(now));
  EXPECT_LT(*waits.rbegin(), 700ms);
  EXPECT_GT(waits.size(), 100);

  for (int i = 0; i < 40'000; ++i) pacing.next_wait(10s);
  EXPECT_GT(pacing.next_wait(10s), 1min);
  EXPECT_LT(pacing.next_wait(20s), 700ms);
  EXPECT_NEAR(settled_rate(10'000), 1800, 300);
}

}  // namespace
}  // namespace redpoll
