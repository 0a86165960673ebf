#include "services/server/core/inheritance.h"

namespace redpoll {

std::string Inheritance::token_hash_for(const JobDefinition& definition) const {
  const bool inherits =
      definition.token_hash.empty() && definition.job.serving.access == DeviceAccess::kToken;
  return inherits ? token_hash : definition.token_hash;
}

Result<Inheritance> read_inheritance(const Job& job, ServedJob* earlier) {
  const std::string& name = job.serving.enrolled_from;
  if (name.empty()) return Inheritance();
  if (earlier == nullptr) {
    return invalid(job.location_of("devices.enrolled_from"), " is ", quote(name),
                   ", but the server has no job of that name or id; `redpoll job list` shows those it has");
  }
  earlier->lock();  // so that a revocation which another replica has just stored is among them
  Inheritance inheritance{earlier->record().token_hash};
  constexpr int64_t kPage = 4096;
  for (std::string last;;) {
    std::vector<DeviceRecord> page = earlier->store().devices_after(last, kPage);
    if (page.empty()) return inheritance;
    last = page.back().id;
    for (DeviceRecord& device : page) {
      if (device.revoked || !device.is_blank()) inheritance.devices.push_back(std::move(device));
    }
  }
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
