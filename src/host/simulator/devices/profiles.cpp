#include "host/simulator/devices/profiles.h"

#include <algorithm>
#include <cmath>

namespace redpoll {
namespace {

Duration in_hours(double hours) { return Duration(std::llround(hours * 3600e3)); }

// The windows repeat with the period, and the last may reach into the next.
Window window_among(std::span<const Window> windows, Duration period, Time now) {
  for (Time base = (now / period - 1) * period;; base += period) {
    const auto found = std::ranges::upper_bound(windows, now - base, {}, &Window::until);
    if (found != windows.end()) return {base + found->from, base + found->until};
  }
}

}  // namespace

Result<Profiles> Profiles::of(const Job& job) {
  Profiles profiles;
  profiles.key_ = RandomKey(static_cast<uint64_t>(job.seed)).with("profiles");
  profiles.is_default_ = !job.has("simulation.fleet") && job.simulation.trace.empty();
  if (!job.simulation.trace.empty()) profiles.trace_ = RP_TRY(read_trace(job.simulation.trace));
  profiles.classes_ = RP_TRY(device_classes(job.simulation.fleet));
  double total = 0;
  for (const DeviceClass& one : profiles.classes_) profiles.bounds_.push_back(total += one.share);
  for (double& bound : profiles.bounds_) bound /= total;
  return profiles;
}

double Profiles::traced_availability() const {
  if (trace_.devices.empty()) return 1;
  std::chrono::duration<double> available{};
  for (const TracedDevice& device : trace_.devices) {
    if (device.windows.empty()) available += trace_.period;
    for (const Window& window : device.windows) available += window.until - window.from;
  }
  return available / trace_.period / static_cast<double>(trace_.devices.size());
}

const TracedDevice& Profiles::traced(int64_t index, const std::string& id) const {
  const auto found = trace_.by_id.find(id);
  return trace_.devices[found != trace_.by_id.end() ? found->second
                                                    : static_cast<size_t>(index) % trace_.devices.size()];
}

const DeviceClass& Profiles::class_of(int64_t index, const std::string& id) const {
  if (!trace_.devices.empty()) return traced(index, id).device_class;
  // Steps of the golden ratio cover the circle evenly, so that a small fleet has its shares too.
  constexpr uint64_t kGoldenStep = 0x9E3779B97F4A7C15;
  const double position =
      static_cast<double>((key_.at(0) + static_cast<uint64_t>(index) * kGoldenStep) >> 11U) * 0x1p-53;
  return classes_[static_cast<size_t>(std::ranges::upper_bound(bounds_, position) - bounds_.begin())];
}

Window Profiles::window_of(int64_t index, const std::string& id, Time now) const {
  if (!trace_.devices.empty()) {
    const std::vector<Window>& windows = traced(index, id).windows;
    return windows.empty() ? Window() : window_among(windows, trace_.period, now);
  }
  const DeviceClass& device_class = class_of(index, id);
  if (in_hours(device_class.hours) >= kDay) return {};
  const Time start = in_hours(device_class.start.value_or(24 * Random(key_.with(id)).uniform()));
  const Window daily{start, start + in_hours(device_class.hours)};
  return window_among({&daily, 1}, kDay, now);
}

}  // namespace redpoll
