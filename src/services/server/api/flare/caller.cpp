#include "services/server/api/flare/caller.h"

#include <charconv>

#include "services/server/api/devices.h"
#include "services/server/core/funnel.h"

namespace redpoll::flare {
namespace {

// Android and iOS escape nothing, so a `%` that starts no escape stands for itself.
std::string unescaped(std::string_view written) {
  std::string plain;
  for (size_t i = 0; i < written.size(); ++i) {
    unsigned code = 0;
    const std::string_view digits = written.substr(i + 1, 2);
    if (written[i] == '%' &&
        std::from_chars(digits.begin(), digits.end(), code, 16).ptr - digits.begin() == 2) {
      plain += static_cast<char>(code);
      i += 2;
    } else {
      plain += written[i] == '+' ? ' ' : written[i];
    }
  }
  return plain;
}

http::Fields pairs_in_query(std::string_view query) {
  http::Fields pairs;
  while (!query.empty()) {
    const std::string_view pair = query.substr(0, query.find('&'));
    query.remove_prefix(std::min(query.size(), pair.size() + 1));
    if (const size_t sign = pair.find('='); sign != std::string_view::npos)
      pairs.emplace_back(unescaped(pair.substr(0, sign)), unescaped(pair.substr(sign + 1)));
  }
  return pairs;
}

http::Fields pairs_in_json(std::string_view json) {
  constexpr size_t kLongest = 8192;
  http::Fields pairs;
  const Result<Tree> tree = parse_json(json, kLongest);
  if (const auto* table = tree.ok() ? tree->as<Tree::Table>() : nullptr) {
    for (const auto& [key, value] : *table) {
      if (const auto* words = value.as<std::string>()) pairs.emplace_back(key, *words);
    }
  }
  return pairs;
}

http::Fields pairs_in(std::string_view header) {
  http::Fields pairs = header.starts_with('{') ? pairs_in_json(header) : pairs_in_query(header);
  // The second is how Python writes what is not set.
  std::erase_if(pairs, [](const auto& pair) { return pair.second.empty() || pair.second == "None"; });
  return pairs;
}

}  // namespace

bool Caller::is_android() const {
  return device.starts_with("NVFlare_Android") || funnel::cohort_of(info).starts_with("android ");
}

bool Caller::is_ios() const { return funnel::cohort_of(info).starts_with("ios "); }

Result<Caller> caller_of(const http::Request& request) {
  Caller caller{
      std::string(request.header("x-flare-device-id").value_or("")), {}, std::string(bearer_of(request))};
  RP_TRY(protocol::check_device_id(caller.device).within("X-Flare-Device-ID"));
  if (caller.device == "*") return invalid("X-Flare-Device-ID: '*' stands for every device, and is no id");
  for (auto& [key, value] : pairs_in(request.header("x-flare-device-info").value_or(""))) {
    if (key == "device_id") {
      if (value != caller.device && value != unescaped(caller.device))
        return invalid("the device_id in X-Flare-Device-Info is not that of X-Flare-Device-ID");
    } else if (caller.info.size() < protocol::kMaxInfoEntries &&
               std::max(key.size(), value.size()) <= protocol::kMaxInfoText) {
      caller.info.emplace(std::move(key), std::move(value));
    }
  }
  for (auto& [key, value] : pairs_in(request.header("x-flare-user-info").value_or(""))) {
    if (caller.bearer.empty() && (key == "access_token" || key == "auth_token"))
      caller.bearer = std::move(value);
  }
  return caller;
}

}  // namespace redpoll::flare
