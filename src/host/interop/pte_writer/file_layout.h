// What .pte and .ptd files have in common: a flatbuffer with a header spliced in, and then aligned segments.
#pragma once

#include <flatbuffers/flatbuffers.h>

#include <algorithm>

#include "base/bytes.h"

namespace redpoll::pte_writer {

constexpr int64_t kSegmentAlignment = 128;

/// A file of `file_size` bytes that starts with the finished flatbuffer. The header goes after the root's
/// offset and the identifier, where only that offset reaches across it, and takes `header_size` bytes.
template <class Header>
Bytes start_file(const flatbuffers::FlatBufferBuilder& builder, const Header& header, size_t header_size,
                 size_t file_size) {
  constexpr size_t kHeaderOffset = 8;
  const ByteView flat = std::as_bytes(std::span(builder.GetBufferPointer(), builder.GetSize()));
  Bytes file(file_size);
  std::ranges::copy(flat.first(kHeaderOffset), file.data());
  flatbuffers::WriteScalar<uint32_t>(file.data(),
                                     flatbuffers::ReadScalar<uint32_t>(flat.data()) + header_size);
  std::memcpy(file.data() + kHeaderOffset, &header, sizeof header);
  std::ranges::copy(flat.subspan(kHeaderOffset), file.data() + kHeaderOffset + header_size);
  return file;
}

}  // namespace redpoll::pte_writer
