// Damaged copies of a file, for its reader to survive.
#pragma once

#include "base/bytes.h"
#include "base/random.h"
#include "support/expect.h"

namespace redpoll {

/// Each prefix is an allocation of its own, so that a sanitizer sees any read past its end.
template <class Reader>
void expect_every_truncation_refused(const Bytes& file, Reader read) {
  for (auto end = file.begin(); end != file.end(); ++end) {
    ASSERT_FALSE(read(Bytes(file.begin(), end)).ok()) << "cut at byte " << end - file.begin();
  }
}

/// A copy with one to four bytes changed: by one bit, to an extreme, or at random.
inline Bytes damaged(Bytes file, uint64_t seed) {
  Random random((RandomKey(seed)));
  for (uint64_t count = 1 + random.below(4); count > 0; --count) {
    std::byte& byte = file[random.below(file.size())];
    switch (random.below(4)) {
      case 0: byte = random.below(2) == 0 ? std::byte{0} : std::byte{0xFF}; break;
      case 1: byte = static_cast<std::byte>(random.below(256)); break;
      default: byte ^= std::byte{1} << random.below(8);
    }
  }
  return file;
}

}  // namespace redpoll
