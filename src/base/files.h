// Whole files in and out. Errors start with the path.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

/// Refuses a file of more than `limit` bytes, before reading it where its size is known.
Result<Bytes> read_file(const std::string& path, uint64_t limit);

/// Who may read a file that is written.
enum class Readers : uint8_t {
  kUsual,  // as the umask says, or as the file that it replaces had it
  kOwner,  // from its first byte on
};

/// The file appears whole or not at all, also after a crash or on a full disk. Refuses a device or a pipe.
Status write_file(const std::string& path, ByteView content, Readers readers = Readers::kUsual);

}  // namespace redpoll
