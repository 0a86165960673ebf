// How many threads are worth starting, and whether they may spin.
#pragma once

#include <span>
#include <string>

namespace redpoll::platform {

/// A browser's library has one thread, and leaves out the code for more.
#if defined(__EMSCRIPTEN__)
constexpr bool kHasThreads = false;
#else
constexpr bool kHasThreads = true;
#endif

/// The fast cores that this thread may run on, and no more than its CPU quota. A step waits for its slowest
/// share, so slow cores would hold it up. The hardware threads of one core count once. At least 1.
int fast_core_count();

/// Whether the machine may be running on a battery. Android and Apple's systems are always taken to be.
bool is_on_battery();

/// What those two read on Linux, from the /sys and /proc below `root`. `allowed` numbers the processors.
int fast_cores_in(const std::string& root, std::span<const int> allowed);
bool is_discharging_in(const std::string& root);

}  // namespace redpoll::platform
