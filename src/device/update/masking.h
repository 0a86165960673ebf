// Secure aggregation with two parties. A device adds a mask, which is ChaCha20's stream from a fresh seed,
// and seals the seed for the unmasker in one of libsodium's sealed boxes.
#pragma once

#include <array>
#include <span>

#include "base/bytes.h"
#include "base/hex.h"
#include "device/update/terms.h"

namespace redpoll {

constexpr size_t kKeyBytes = 32;
/// A box's own 48 bytes, the seed, and the hash that binds it.
constexpr size_t kSealedSeedBytes = 48 + 2 * kKeyBytes;

constexpr size_t kPseudonymDigits = 32;

/// A seed, a hash, or a key.
using Key = std::array<unsigned char, kKeyBytes>;

/// From the system's source of randomness.
Key fresh_key();
Result<Key> key_from_hex(std::string_view hex);
inline std::string to_hex(const Key& key) { return to_hex(std::as_bytes(std::span(key))); }

/// What a seed is sealed with: a hash of all the terms, and of the task.
Key binding_of(const MaskingTerms& terms, int64_t task);

/// The name by which the unmasker counts a device's turns in one job, in hexadecimal.
std::string pseudonym_of(std::string_view job_id, std::string_view device);

/// Adds the seed's mask, modulo 2^64. Only the low `ring_bits` of a narrow number are hidden, so no others
/// may be sent.
void add_mask(std::span<int64_t> ring, const MaskingTerms& terms, const Key& seed);

/// The bytes that `mask_and_pack` gives.
size_t masked_size(const MaskingTerms& terms);

/// The sealed seed, the masked numbers in as many bits as each has, and a checksum. It masks `ring` in place.
Result<Bytes> mask_and_pack(std::span<int64_t> ring, const MaskingTerms& terms, int64_t task,
                            const Key& seed);

/// Gives the sealed seed. Refuses bytes of the wrong size, or that were damaged.
Result<ByteView> unpack_masked(ByteView packed, const MaskingTerms& terms, std::vector<int64_t>& ring);

}  // namespace redpoll
