// Lossy compression of updates and weights: quantisation to 16, 8 or 4 bits, and top-k sparsification.
// docs/protocol.md has the layouts.
#pragma once

#include <span>

#include "base/bytes.h"
#include "base/random.h"
#include "device/update/terms.h"

namespace redpoll {

/// The bytes that `pack` gives, which do not depend on the numbers. `keep` is the share that top-k sends.
size_t packed_size(Compression kind, size_t count, double keep);

/// Whether the largest of the numbers is within the range of this kind. If not, they are sent whole.
bool can_pack(std::span<const float> numbers, Compression kind);

/// The numbers must be finite. Rounding is stochastic, so that each number's expected value is exact.
Bytes pack(std::span<const float> numbers, Compression kind, double keep, RandomKey key);

/// Refuses bytes of the wrong size, or that were damaged.
Status unpack(ByteView packed, Compression kind, double keep, std::span<float> numbers);

/// The last eight bytes of packed and of masked numbers are a checksum of the rest, against accidents.
constexpr size_t kChecksumBytes = 8;
void write_checksum(Bytes& packed);
Status check_packed(ByteView packed, size_t expected_size);

}  // namespace redpoll
