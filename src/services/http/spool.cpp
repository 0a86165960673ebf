#include "services/http/spool.h"

#include <algorithm>
#include <filesystem>

namespace redpoll::http {

Status Spool::check_write(uint64_t bytes) const {
  constexpr uint64_t kLeastLeftFree = 32 << 20;
  std::error_code failure;
  const std::filesystem::space_info disk = std::filesystem::space(folder, failure);
  // Some file systems do not tell. A write will, if it fails.
  if (failure || disk.capacity == 0) return {};
  const uint64_t kept = std::max(left_free_.load(), std::min<uint64_t>(kLeastLeftFree, disk.capacity / 8));
  if (disk.available >= kept && disk.available - kept >= bytes) return {};
  return Error{ErrorKind::kIo, text("uploads must leave ", kept, " bytes of the disk free for the database")};
}

Status Spool::promise(uint64_t bytes) {
  Status room = check_write(promised_ += bytes);
  if (!room.ok()) settle(bytes);
  return room;
}

}  // namespace redpoll::http
