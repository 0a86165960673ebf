// What the system says about the processor's instructions.
#pragma once

namespace redpoll::platform {

#if defined(__APPLE__)
/// A number of sysctl's, or 0 if the system does not know the name.
int system_number(const char* name);
#endif

#if defined(__aarch64__)
bool has_dotprod();
bool has_i8mm();
#endif

/// What this build needs and this processor lacks, or null. Only 32-bit Arm has such processors.
#if defined(__arm__) && defined(__ARM_NEON) && defined(__linux__)
const char* missing_processor_feature();
#else
constexpr const char* missing_processor_feature() { return nullptr; }
#endif

}  // namespace redpoll::platform
