#include "base/platform/processor.h"

#if defined(__APPLE__)
#include <sys/sysctl.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

namespace redpoll::platform {

#if defined(__APPLE__)
int system_number(const char* name) {
  int answer = 0;
  size_t size = sizeof(answer);
  return ::sysctlbyname(name, &answer, &size, nullptr, 0) == 0 ? answer : 0;
}
#endif

#if defined(__aarch64__) && defined(__APPLE__)
bool has_dotprod() { return system_number("hw.optional.arm.FEAT_DotProd") != 0; }
bool has_i8mm() { return system_number("hw.optional.arm.FEAT_I8MM") != 0; }
#elif defined(__aarch64__) && defined(__linux__)
// HWCAP_ASIMDDP and HWCAP2_I8MM, which older headers lack.
bool has_dotprod() { return (::getauxval(AT_HWCAP) >> 20U & 1U) != 0; }
bool has_i8mm() { return (::getauxval(AT_HWCAP2) >> 13U & 1U) != 0; }
#elif defined(__aarch64__)
bool has_dotprod() { return false; }
bool has_i8mm() { return false; }
#elif defined(__arm__) && defined(__ARM_NEON) && defined(__linux__)
// HWCAP_NEON, which each C library names differently.
const char* missing_processor_feature() {
  return (::getauxval(AT_HWCAP) >> 12U & 1U) != 0 ? nullptr : "NEON";
}
#endif

}  // namespace redpoll::platform
