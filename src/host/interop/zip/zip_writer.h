// A zip file in memory.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll {

struct ZipMember {
  std::string name;  // in UTF-8
  ByteView content;
};

/// Uncompressed, as PyTorch and ExecuTorch write theirs, and without the time: equal members give equal
/// bytes.
Result<Bytes> write_zip(const std::vector<ZipMember>& members);

}  // namespace redpoll
