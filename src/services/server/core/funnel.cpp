#include "services/server/core/funnel.h"

#include <algorithm>
#include <cctype>

namespace redpoll::funnel {
namespace {

// Cohorts become labels of metrics, so they are short and plain.
std::string cohort_part(const protocol::DeviceInfo& info, const std::string& key) {
  constexpr size_t kMaxLength = 32;
  const auto found = info.find(key);
  if (found == info.end() || found->second.empty()) return "unknown";
  std::string part = found->second.substr(0, kMaxLength);
  std::ranges::transform(part, part.begin(), [](unsigned char character) {
    const bool kept = character < 0x80 && (std::isalnum(character) != 0 || character == '.' ||
                                           character == '-' || character == '+');
    return kept ? static_cast<char>(std::tolower(character)) : '_';
  });
  return part;
}

}  // namespace

std::string cohort_of(const protocol::DeviceInfo& info) {
  return text(cohort_part(info, "platform"), " ", cohort_part(info, "app_version"));
}

}  // namespace redpoll::funnel
