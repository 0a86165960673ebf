#include "services/server/core/inheritance.h"

namespace redpoll {

std::string Inheritance::token_hash_for(const JobDefinition& definition) const {
  const bool inherits =
      definition.token_hash.empty() && definition.job.serving.access == DeviceAccess::kToken;
  return inherits ? token_hash : definition.token_hash;
}

std::optional<std::string> read_inheritance(ServedJob& earlier, const std::string& after,
                                            Inheritance& inheritance) {
  constexpr int64_t kPage = 4096;
  earlier.lock();  // so that a revocation which another replica has just stored is among them
  inheritance.token_hash = earlier.record().token_hash;
  std::vector<DeviceRecord> page = earlier.store().devices_after(after, kPage);
  if (page.empty()) return std::nullopt;
  std::string last = page.back().id;
  for (DeviceRecord& device : page) {
    if (device.revoked || !device.is_blank()) inheritance.devices.push_back(std::move(device));
  }
  return last;
}

void write_inheritance(const Transaction& transaction, ServedJob& job, const Inheritance& inheritance) {
  for (DeviceRecord device : inheritance.devices) {
    // No device could show that it was there while there was no job.
    if (!device.is_blank()) device.seen = job.record().created;
    device.is_inherited = !device.revoked;
    job.store().add_device(transaction, device);
  }
}

}  // namespace redpoll
