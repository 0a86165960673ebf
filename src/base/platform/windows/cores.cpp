#include "base/platform/cores.h"

#include <algorithm>
#include <vector>

#include "base/platform/windows/win32.h"

namespace redpoll::platform {

// Of the first group of processors, which has up to 64.
int fast_core_count() {
  using Record = SYSTEM_LOGICAL_PROCESSOR_INFORMATION_EX;
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  DWORD size = 0;
  ::GetProcessAffinityMask(::GetCurrentProcess(), &allowed, &all);
  ::GetLogicalProcessorInformationEx(RelationProcessorCore, nullptr, &size);
  std::vector<char> records(size);
  if (!::GetLogicalProcessorInformationEx(RelationProcessorCore, reinterpret_cast<Record*>(records.data()),
                                          &size))
    return 1;
  std::vector<BYTE> classes;  // a higher one is faster
  for (DWORD at = 0; at < size;) {
    const auto* record = reinterpret_cast<const Record*>(records.data() + at);
    const GROUP_AFFINITY& place = record->Processor.GroupMask[0];
    // EfficiencyClass follows Flags, but MinGW's headers lack its name.
    const BYTE speed = reinterpret_cast<const BYTE*>(&record->Processor)[1];
    if (place.Group == 0 && (place.Mask & allowed) != 0) classes.push_back(speed);
    at += record->Size;
  }
  return classes.empty() ? 1 : static_cast<int>(std::ranges::count(classes, std::ranges::max(classes)));
}

bool is_on_battery() {
  SYSTEM_POWER_STATUS status{};
  return ::GetSystemPowerStatus(&status) && status.ACLineStatus == 0;
}

}  // namespace redpoll::platform
