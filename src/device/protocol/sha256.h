// The hash by which bases and results are named.
#pragma once

#include "device/formats/redpoll/base_file.h"

namespace redpoll {

/// In hexadecimal.
std::string sha256_of(const Pieces& pieces);

inline BaseId id_of_base(const Pieces& base) {
  return {sha256_of(base), static_cast<int64_t>(total_size(base))};
}

}  // namespace redpoll
