// A fuzz target is one file in targets/, named after the extension of the files that it reads. Every file
// with that extension under tests/ is one of its seeds.
#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"
#include "fuzz/mutations.h"

namespace redpoll::fuzz {

struct Target {
  std::string_view name;
  /// Refusing the input is fine. A crash, a sanitizer's report or a broken RP_CHECK is a finding.
  Status (*read)(ByteView input);
  Mutation mutate = mutate_bytes;
};

/// Those that are linked: one in a fuzzer, and all in the test that replays their seeds.
inline std::vector<Target>& targets() {
  static std::vector<Target> all;
  return all;
}

struct Registration {
  explicit Registration(const Target& target) { targets().push_back(target); }
};

}  // namespace redpoll::fuzz
