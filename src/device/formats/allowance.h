// A budget of memory for reading one file, against decompression bombs.
#pragma once

#include <cstdint>

#include "base/result.h"

namespace redpoll {

/// How much memory a reader may still fill. A file can refer to the same bytes any number of times, so
/// without this a small one could unpack without end.
class Allowance {
 public:
  explicit Allowance(uint64_t bytes) : limit_(bytes), left_(bytes) {}

  /// Call it before allocating.
  Status spend(uint64_t bytes) {
    if (bytes > left_) {
      return invalid("damaged: the file would unpack to more than ", limit_,
                     " bytes, the limit for its size");
    }
    left_ -= bytes;
    return {};
  }

 private:
  uint64_t limit_;
  uint64_t left_;
};

}  // namespace redpoll
