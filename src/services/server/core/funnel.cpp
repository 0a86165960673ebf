#include "services/server/core/funnel.h"

namespace redpoll::funnel {
namespace {

// Cohorts become labels of metrics, so they are short and plain.
std::string cohort_part(const protocol::DeviceInfo& info, const std::string& key) {
  constexpr size_t kMaxLength = 32;
  constexpr std::string_view kKept = "abcdefghijklmnopqrstuvwxyz0123456789.-+";
  const auto found = info.find(key);
  if (found == info.end() || found->second.empty()) return "unknown";
  std::string part = lower_case(found->second.substr(0, kMaxLength));
  for (char& character : part) {
    if (kKept.find(character) == std::string_view::npos) character = '_';
  }
  return part;
}

}  // namespace

std::string cohort_of(const protocol::DeviceInfo& info) {
  return text(cohort_part(info, "platform"), " ", cohort_part(info, "app_version"));
}

}  // namespace redpoll::funnel
