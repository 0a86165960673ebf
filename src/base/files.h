// Reading and writing whole files. Errors start with the path.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

/// Refuses a file of more than `limit` bytes, before reading it where its size is known.
Result<Bytes> read_file(const std::string& path, uint64_t limit);

/// A file's bytes, of which memory holds only those in use. `kSlackBytes` after them can be read. The file
/// may be replaced or deleted meanwhile, but not written in place. What cannot be mapped, such as a pipe, is
/// read.
Result<SharedBytes> map_file(const std::string& path, uint64_t limit);

/// Who may read a file that is written.
enum class Readers : uint8_t {
  kUsual,  // the permissions of the file that it replaces, or else the umask's
  kOwner,  // only its owner, even while it is being written
};

/// The file appears whole or not at all, also after a crash or on a full disk. Refuses a device or a pipe.
Status write_file(const std::string& path, ByteView content, Readers readers = Readers::kUsual);

/// Where Redpoll keeps its state for the user who runs it: `$XDG_STATE_HOME/redpoll`, or else
/// `$HOME/.local/state/redpoll`; empty without either. It may not exist yet.
std::string user_state_folder();

}  // namespace redpoll
