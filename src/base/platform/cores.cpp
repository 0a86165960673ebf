#include "base/platform/cores.h"

#include <algorithm>
#include <cstdlib>
#include <vector>

#include "base/files.h"
#include "base/platform/files.h"
#include "base/platform/processor.h"

#if defined(__linux__)
#include <sched.h>
#endif

namespace redpoll::platform {
namespace {

// Empty if it cannot be read.
std::string text_in(const std::string& path) {
  const Result<Bytes> content = read_file(path, 1 << 16);
  return std::string(content.ok() ? as_text(*content) : "");
}

// The number that a file starts with, or else 0.
int64_t number_in(const std::string& path) { return std::strtoll(text_in(path).c_str(), nullptr, 10); }

std::string file_of_processor(const std::string& root, int processor, const char* name) {
  return text(root, "/sys/devices/system/cpu/cpu", processor, "/", name);
}

// Leaves out the slowest kind of core, if the file `name` gives it less than `percent` of the fastest's
// speed. False if that file does not tell the cores apart.
bool drop_slowest(const std::string& root, const char* name, int64_t percent, std::vector<int>& cores) {
  int64_t least = INT64_MAX;
  int64_t most = 0;
  for (const int core : cores) {
    const int64_t speed = number_in(file_of_processor(root, core, name));
    if (speed > 0) least = std::min(least, speed);
    most = std::max(most, speed);
  }
  if (least < most / 100 * percent)
    std::erase_if(cores, [&](int core) { return number_in(file_of_processor(root, core, name)) <= least; });
  return least < most;
}

// In whole processors, of one control group of either version. 0 if it has none.
int64_t quota_of_group(const std::string& root, const std::string& group) {
  std::string both = text_in(text(root, "/sys/fs/cgroup", group, "/cpu.max"));
  if (both.empty()) {
    both = text_in(text(root, "/sys/fs/cgroup/cpu", group, "/cpu.cfs_quota_us"));
    both += text_in(text(root, "/sys/fs/cgroup/cpu", group, "/cpu.cfs_period_us"));
  }
  char* rest = nullptr;
  const int64_t quota = std::strtoll(both.c_str(), &rest, 10);
  const int64_t period = std::strtoll(rest, nullptr, 10);
  return quota > 0 && period > 0 ? std::max<int64_t>(quota / period, 1) : 0;
}

// The quotas of the process's group and of all above it hold. A container may see its own as the topmost.
int64_t within_quota(const std::string& root, int64_t count) {
  const std::string groups = text_in(root + "/proc/self/cgroup");
  size_t line = std::min(groups.find(":cpu:"), groups.find(":cpu,"));
  if (line == std::string::npos) line = groups.find("0::");
  const size_t start = groups.find('/', line);
  if (start == std::string::npos) return count;
  for (std::string group = groups.substr(start, groups.find('\n', start) - start);;
       group.resize(group.rfind('/'))) {
    if (const int64_t quota = quota_of_group(root, group); quota > 0) count = std::min(count, quota);
    if (group.empty()) return count;
  }
}

}  // namespace

int fast_cores_in(const std::string& root, std::span<const int> allowed) {
  std::vector<int> cores;  // each by the first of its hardware threads
  for (const int processor : allowed) {
    const std::string siblings = text_in(file_of_processor(root, processor, "topology/thread_siblings_list"));
    const int core =
        siblings.empty() ? processor : static_cast<int>(std::strtoll(siblings.c_str(), nullptr, 10));
    if (std::ranges::count(cores, core) == 0) cores.push_back(core);
  }
  // The scheduler's capacities come first, since a slow core may have nearly the clock of a fast one. The
  // margins keep cores that differ only in their top clock.
  if (!drop_slowest(root, "cpu_capacity", 70, cores))
    drop_slowest(root, "cpufreq/cpuinfo_max_freq", 85, cores);
  return static_cast<int>(within_quota(root, std::max<int64_t>(std::ssize(cores), 1)));
}

bool is_discharging_in(const std::string& root) {
  const std::string folder = root + "/sys/class/power_supply/";
  return std::ranges::any_of(names_in(folder), [&](const std::string& name) {
    // A wireless mouse has the scope "Device".
    return text_in(text(folder, name, "/status")).starts_with("Discharging") &&
           !text_in(text(folder, name, "/scope")).starts_with("Device");
  });
}

#if defined(__APPLE__)
int fast_core_count() {
  const int fast = system_number("hw.perflevel0.physicalcpu");
  return std::max(fast > 0 ? fast : system_number("hw.physicalcpu"), 1);
}
#elif defined(__linux__)
int fast_core_count() {
  cpu_set_t set;
  if (::sched_getaffinity(0, sizeof(set), &set) != 0) return 1;
  std::vector<int> allowed;
  for (int processor = 0; processor < CPU_SETSIZE; ++processor) {
    if (CPU_ISSET(processor, &set)) allowed.push_back(processor);
  }
  return fast_cores_in("", allowed);
}
#elif !defined(_WIN32)
int fast_core_count() { return 1; }
#endif

#if defined(__APPLE__) || defined(__ANDROID__)
bool is_on_battery() { return true; }
#elif !defined(_WIN32)
bool is_on_battery() { return is_discharging_in(""); }
#endif

}  // namespace redpoll::platform
