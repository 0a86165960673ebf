// How a device encrypts an update that it sends in parts. It sends the key last, and the server never stores
// that, so the parts can wait on a disk.
#pragma once

#include "device/update/masking.h"

namespace redpoll::protocol {

constexpr size_t kCipherBlock = 64;  // bytes

/// Encrypts or decrypts the bytes that lie at `start` of an update, which is a multiple of `kCipherBlock`. It
/// is ChaCha20 with a nonce of zero, so each update needs a new key.
void apply_part_cipher(std::span<std::byte> bytes, uint64_t start, const Key& key);

}  // namespace redpoll::protocol
