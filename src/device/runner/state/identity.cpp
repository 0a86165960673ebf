#include "device/runner/state/identity.h"

#include <array>

#include "base/hex.h"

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
  const std::shared_ptr<void> lock = records.lock();
  if (RP_TRY(records.is_damaged(kCopies[0])) && RP_TRY(records.is_damaged(kCopies[1])))
    return invalid(
        "both copies of the device's identity are damaged; restore its state, or remove it to start "
        "as a new device");
  std::optional<Identity> found;
  std::vector<const char*> missing;
  for (const char* key : kCopies) {
    const std::optional<Record> record = RP_TRY(records.read(key));
    if (!record || record->note("device").empty() || record->note("credential").empty() ||
        (found && found->credential != record->note("credential"))) {
      missing.push_back(key);
    } else if (!found) {
      found = {record->note("asked"), record->note("device"), record->note("credential"),
               record->note("enrolled_in")};
    }
  }
  Identity identity = found.value_or(Identity());
  if (!found) {
    identity.asked = asked.empty() ? host.default_device : asked;
    if (identity.asked.empty()) identity.asked = "device-" + RP_TRY(random_hex(host, 12));
    identity.device = identity.asked;
    identity.credential = RP_TRY(random_hex(host, kCredentialBytes));
  } else if (!asked.empty() && asked != identity.asked && asked != identity.device) {
    return invalid("the stored state is that of the device ", quote(identity.asked), ", and not of ",
                   quote(asked));
  }
  for (const char* key : missing) RP_TRY(records.write(key, notes_of(identity)));
  // An app's storage may take a record and keep nothing.
  identity.is_stored = RP_TRY(records.has(kCopies[0]));
  return identity;
}

Status save_identity(Records& records, const Identity& identity) {
  const std::shared_ptr<void> lock = records.lock();
  for (const char* key : kCopies) RP_TRY(records.write(key, notes_of(identity)));
  return {};
}

}  // namespace redpoll::sdk
