// The checksum of Redpoll's files and messages.
#pragma once

#include <cstdint>

#include "base/pieces.h"

namespace redpoll {

/// The CRC-32 of zlib, zip and PNG, here because a device links none of them.
uint32_t crc32_of(ByteView bytes, uint32_t of_earlier_bytes = 0);
uint32_t crc32_of_pieces(const Pieces& pieces);

}  // namespace redpoll
