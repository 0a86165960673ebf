#include "device/runner/identity.h"

#include <array>

#include "protocol/messages.h"
#include "update/masking.h"

namespace redpoll::sdk {
namespace {

constexpr std::array<const char*, 2> kCopies{"identity", "identity-copy"};
constexpr size_t kCredentialBytes = 32;

Result<std::string> random_hex(const Host& host, size_t count) {
  Bytes bytes(count);
  RP_TRY(host.entropy(bytes).within("making the device's identity"));
  return to_hex(bytes);
}

Tree notes_of(const Identity& identity) {
  return Tree::Table{{"asked", identity.asked},
                     {"device", identity.device},
                     {"credential", identity.credential},
                     {"enrolled_in", identity.enrolled_in}};
}

}  // namespace

Result<Identity> open_identity(Records& records, const Host& host, const std::string& asked) {
  std::vector<Identity> found;
  for (const char* key : kCopies) {
    const std::optional<Record> record = RP_TRY(records.read(key));
    if (!record || record->note("device").empty() || record->note("credential").empty()) continue;
    found.push_back({record->note("asked"), record->note("device"), record->note("credential"),
                     record->note("enrolled_in")});
  }
  Identity identity;
  if (found.empty()) {
    identity.asked = asked;
    if (asked.empty()) identity.asked = "device-" + RP_TRY(random_hex(host, 12));
    identity.device = identity.asked;
    identity.credential = RP_TRY(random_hex(host, kCredentialBytes));
  } else {
    identity = found.front();
    if (!asked.empty() && asked != identity.asked && asked != identity.device)
      return invalid("the stored state is that of the device ", quote(identity.asked), ", and not of ",
                     quote(asked));
  }
  if (found.size() < kCopies.size() || found.back().credential != identity.credential)
    RP_TRY(save_identity(records, identity));
  return identity;
}

Status save_identity(Records& records, const Identity& identity) {
  for (const char* key : kCopies) RP_TRY(records.write(key, notes_of(identity)));
  return {};
}

Status rename_identity(Records& records, const Host& host, Identity& identity) {
  const std::string suffix = "-" + RP_TRY(random_hex(host, 4));
  std::string stem = identity.asked.substr(0, protocol::kMaxDeviceId - suffix.size());
  while (!stem.empty() && !protocol::check_device_id(stem).ok()) stem.pop_back();  // cut within a character
  identity.device = stem + suffix;
  identity.credential = RP_TRY(random_hex(host, kCredentialBytes));
  identity.enrolled_in.clear();
  return save_identity(records, identity);
}

}  // namespace redpoll::sdk
