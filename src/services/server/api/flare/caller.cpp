#include "services/server/api/flare/caller.h"

#include "services/http/url.h"
#include "services/server/api/devices.h"
#include "services/server/core/funnel.h"

namespace redpoll::flare {
namespace {

http::Fields pairs_in_json(std::string_view json) {
  constexpr size_t kMaxJsonBytes = 8192;
  http::Fields pairs;
  const Result<Tree> tree = parse_json(json, kMaxJsonBytes);
  if (const auto* table = tree.ok() ? tree->as<Tree::Table>() : nullptr) {
    for (const auto& [key, value] : *table) {
      if (const auto* content = value.as<std::string>()) pairs.emplace_back(key, *content);
    }
  }
  return pairs;
}

// Android and iOS escape nothing in these headers, so a query is read leniently.
http::Fields pairs_in(std::string_view header) {
  http::Fields pairs = header.starts_with('{') ? pairs_in_json(header) : http::read_lenient_query(header);
  // "None" is how Python writes a value that is not set.
  std::erase_if(pairs, [](const auto& pair) { return pair.second.empty() || pair.second == "None"; });
  return pairs;
}

}  // namespace

bool Caller::is_android() const {
  return device.starts_with("NVFlare_Android") || funnel::cohort_of(info).starts_with("android ");
}

bool Caller::is_ios() const { return funnel::cohort_of(info).starts_with("ios "); }

Result<Caller> caller_of(const http::Request& request) {
  Caller caller{.device = std::string(request.header("x-flare-device-id").value_or("")),
                .bearer = std::string(bearer_of(request))};
  RP_TRY(protocol::check_device_id(caller.device).within("X-Flare-Device-ID"));
  if (caller.device == "*") return invalid("X-Flare-Device-ID: '*' stands for every device, and is no id");
  for (auto& [key, value] : pairs_in(request.header("x-flare-device-info").value_or(""))) {
    if (key == "device_id") {
      if (value != caller.device && value != http::decode_leniently(caller.device))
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
