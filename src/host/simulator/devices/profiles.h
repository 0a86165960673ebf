// How quick each simulated device is, and when it is available: from the job's classes, or from a trace.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/random.h"
#include "host/coordinator/store.h"
#include "host/job/device_classes.h"

namespace redpoll {

constexpr Duration kDay = std::chrono::hours(24);

/// A time in which a device is available: from `from` until just before `until`.
struct Window {
  Time from{};
  Time until = Time::max();
};

struct TracedDevice {
  DeviceClass device_class;
  std::vector<Window> windows;  // in order and apart; none for a device that is always available
};

struct Trace {
  std::vector<TracedDevice> devices;
  std::map<std::string, size_t> by_id;
  Duration period = kDay;  // after which it repeats
  uint32_t checksum = 0;
};

Result<Trace> read_trace(const std::string& path);

/// The speed and availability of every device. Without a trace, nothing is stored for each device: its class
/// follows from its index.
class Profiles {
 public:
  static Result<Profiles> of(const Job& job);

  /// Whether the job says nothing of its devices, which then never miss a deadline.
  bool is_default() const { return is_default_; }
  uint32_t trace_checksum() const { return trace_.checksum; }

  /// The share of a trace's devices that is available, over its whole period; 1 without a trace.
  double traced_availability() const;

  const DeviceClass& class_of(int64_t index, const std::string& id) const;
  /// The window that holds `now`, or else the next.
  Window window_of(int64_t index, const std::string& id, Time now) const;

 private:
  const TracedDevice& traced(int64_t index, const std::string& id) const;

  std::vector<DeviceClass> classes_;
  std::vector<double> bounds_;  // the running total of their shares, up to 1
  Trace trace_;
  RandomKey key_;
  bool is_default_ = true;
};

}  // namespace redpoll
