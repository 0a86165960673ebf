#include "services/server/store/damage.h"

#include <vector>

#include "device/formats/crc32.h"

namespace redpoll {

std::string Damage::description() const {
  std::vector<std::string> parts;
  if (to_job_) parts.push_back(*to_job_);
  for (const int64_t version : versions_) parts.push_back(text("version ", version, " fails its checksum"));
  return join(parts, "; ");
}

void Damage::note(std::string what) {
  is_in_pages_ = is_in_pages_ || database_.failure();
  if (!to_job_) to_job_ = std::move(what);
}

void Damage::note_version(int64_t version) {
  is_in_pages_ = is_in_pages_ || database_.failure();
  versions_.insert(version);
}

void Damage::stop_work(std::string what) {
  note(std::move(what));
  database_.fail(error(), Cause::kDamage);
}

bool has_checksum(std::string_view content, const SqlRow& row, size_t column) {
  return std::holds_alternative<std::monostate>(row.values()[column]) ||
         row.integer(column) == crc32_of(bytes_of(content));
}

}  // namespace redpoll
