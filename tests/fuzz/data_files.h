// For the targets that read users' data.
#pragma once

#include <string>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll::fuzz {

/// Writes a file of this name, in a folder of its own, and gives its path.
std::string as_data_file(ByteView content, const std::string& name);

/// Loads it as a file of this name, and reads its first examples.
Status read_data_file(ByteView content, const std::string& name);

}  // namespace redpoll::fuzz
