#include "services/server/core/funnel.h"

#include <algorithm>
#include <cctype>

namespace redpoll::funnel {
namespace {

// Cohorts become labels of metrics, so they are short and plain.
std::string plain_word(const protocol::DeviceInfo& info, const std::string& key) {
  constexpr size_t kLongest = 32;
  const auto found = info.find(key);
  if (found == info.end() || found->second.empty()) return "unknown";
  std::string word = found->second.substr(0, kLongest);
  std::ranges::transform(word, word.begin(), [](unsigned char letter) {
    const bool kept =
        letter < 0x80 && (std::isalnum(letter) != 0 || letter == '.' || letter == '-' || letter == '+');
    return kept ? static_cast<char>(std::tolower(letter)) : '_';
  });
  return word;
}

}  // namespace

std::string cohort_of(const protocol::DeviceInfo& info) {
  return text(plain_word(info, "platform"), " ", plain_word(info, "app_version"));
}

}  // namespace redpoll::funnel
