// What a server and an unmasker say to each other. docs/protocol.md describes it.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "device/update/terms.h"

namespace redpoll::unmasker {

/// Enough for the seeds of the largest round.
constexpr uint64_t kMaxRequestBytes = 20 << 20;

struct SealedSeed {
  int64_t task = 0;
  Bytes box;
};

/// The body of a check, and of a release.
struct SeedRequest {
  MaskingTerms terms;
  std::vector<SealedSeed> seeds;
};

std::string encode(const SeedRequest& request);
/// Refuses terms that no job has.
Result<SeedRequest> decode_request(std::string_view json);

}  // namespace redpoll::unmasker
