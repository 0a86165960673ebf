// The folder in which uploads wait, and the room that they may take there.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

#include "base/result.h"

namespace redpoll::http {

/// Any threads may use it.
class Spool {
 public:
  Spool(std::string path, uint64_t bytes) : folder(std::move(path)), budget(bytes) {}

  /// Uploads are to leave so many bytes of the folder's file system free, for the database. Whatever it is
  /// told, they leave 32 MiB, or an eighth of a small file system.
  void leave_free(uint64_t bytes) { left_free_ = bytes; }

  /// Fails if writing so many bytes now would take of that room.
  Status check_write(uint64_t bytes) const;
  /// Sets room aside for bytes that are to come, if there is enough beside what is set aside already.
  Status promise(uint64_t bytes);
  /// For promised bytes that have been written, or will not be.
  void settle(uint64_t bytes) { promised_ -= bytes; }

  const std::string folder;
  const uint64_t budget;           // a body that is alone may pass it, or it could never be sent
  std::atomic<uint64_t> held = 0;  // by bodies; one thread claims, and any may give back

 private:
  std::atomic<uint64_t> left_free_ = 0;
  std::atomic<uint64_t> promised_ = 0;
};

}  // namespace redpoll::http
