// The request that a server sends to an unmasker. docs/protocol.md describes it.
#pragma once

#include <string>
#include <vector>

#include "base/bytes.h"
#include "device/update/terms.h"

namespace redpoll::unmasker {

/// Enough for the seeds of the largest round.
constexpr uint64_t kMaxRequestBytes = 20 << 20;

/// The seed of one task's mask, which the device has encrypted to the unmasker's public key.
struct SealedSeed {
  int64_t task = 0;
  Bytes box;
  std::string pseudonym;  // under vouched terms; see `pseudonym_of`
};

/// A server stores a seed as its box, and then any pseudonym.
SealedSeed stored_seed(int64_t task, ByteView stored);

/// The body of a check, and of a release.
struct SeedRequest {
  MaskingTerms terms;
  std::vector<SealedSeed> seeds;
};

std::string encode(const SeedRequest& request);
/// Refuses terms that are beyond the limits of any job.
Result<SeedRequest> decode_request(std::string_view json);

}  // namespace redpoll::unmasker
