// The limits on a job's enrolments: how fast they come, how many there are, and how long an idle one is kept.
#pragma once

#include <unordered_map>

#include "services/http/rate_limiter.h"
#include "services/server/core/job_parts/registration.h"

namespace redpoll {

class Enrolments {
 public:
  Enrolments(JobStore& store, const Registration& registration);

  /// Zero if one more device may enrol from this address, which then counts; otherwise how long until one
  /// may.
  std::chrono::nanoseconds wait_for_turn(const std::string& address);
  bool is_full() const;
  /// Whether the user may have one more device. To that end it may forget one that has long been idle.
  bool make_room_for(const Transaction& transaction, const std::string& user, Time now);

  /// Call it for each request of a known device. It writes nothing; `maintain` does, in batches, and for one
  /// device no more than a few times in `devices.forget_after`.
  void note_seen(const DeviceRecord& device, Time now);
  /// Stores what `note_seen` has gathered, and looks through a few more rows for idle ones.
  void maintain(Database& database, Time now);

 private:
  /// A pass through the job's devices, and then its tasks.
  struct Sweep {
    std::optional<std::string> after_device = "";  // nothing once they are done
    int64_t after_task = -1;
  };

  const ServingSettings& settings() const { return registration_.job().serving; }
  Duration seen_precision() const;
  bool must_remember(const TaskRow& task) const;
  bool is_forgettable(const DeviceRecord& device, Time now) const;
  void store_seen(Database& database, Time now);
  void sweep_devices(Database& database, Time now);
  void sweep_tasks(Database& database, Time now);

  JobStore& store_;
  const Registration& registration_;
  double rate_ = 0;  // that `limiter_` was made for
  http::RateLimiter limiter_{0};
  std::unordered_map<std::string, DeviceRecord> seen_;  // by id, until that is stored
  std::optional<http::Clock::time_point> next_sweep_;
  std::optional<Sweep> sweep_;
};

}  // namespace redpoll
