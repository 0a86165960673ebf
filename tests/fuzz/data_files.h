// For the targets that read users' data.
#pragma once

#include <string>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll::fuzz {

/// Loads it as a file of this name, and reads its first examples.
Status read_data_file(ByteView content, const std::string& name);

}  // namespace redpoll::fuzz
