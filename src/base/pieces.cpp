#include "base/pieces.h"

#include <sys/mman.h>

namespace redpoll {

SharedBytes piece_of(Bytes bytes) {
  const auto owner = std::make_shared<const Bytes>(std::move(bytes));
  return {*owner, owner};
}

SharedBytes piece_of(const Tensor& tensor) { return {tensor.bytes(), nullptr, tensor.is_mapped()}; }

Pieces owned_by(const std::shared_ptr<const void>& owner, Pieces pieces) {
  for (SharedBytes& piece : pieces) {
    if (piece.owner == nullptr) piece.owner = owner;
  }
  return pieces;
}

uint64_t total_size(const Pieces& pieces) {
  uint64_t size = 0;
  for (const SharedBytes& piece : pieces) size += piece.view.size();
  return size;
}

Bytes joined(const Pieces& pieces) {
  Bytes bytes;
  bytes.reserve(allocation_size(static_cast<int64_t>(total_size(pieces))));
  read_pieces(pieces, [&](ByteView part) { append_bytes(bytes, part); });
  return bytes;
}

// The file goes into a longer mapping of zeros, which gives it its alignment and its slack.
SharedBytes map_descriptor(int descriptor, size_t size) {
  const size_t reserved = size + 2 * kMappingAlignment + kSlackBytes;
  void* start = ::mmap(nullptr, reserved, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (start == MAP_FAILED) return {};
  const std::shared_ptr<void> owner(start, [reserved](void* mapped) { ::munmap(mapped, reserved); });
  size_t room = reserved;
  std::align(kMappingAlignment, size + kMappingAlignment + kSlackBytes, start, room);
  if (::mmap(start, size, PROT_READ, MAP_PRIVATE | MAP_FIXED, descriptor, 0) == MAP_FAILED) return {};
  return {{static_cast<const std::byte*>(start), size}, owner, /*is_mapped=*/true};
}

void consume(SharedBytes& piece, size_t count) {
#if !defined(__EMSCRIPTEN__)
  if (piece.is_mapped && count > 0) {
    // Reading them has also brought in pages around them. The mapping reaches that far both ways.
    const size_t lead = reinterpret_cast<uintptr_t>(piece.view.data()) % kMappingAlignment;
    const size_t tail = count == piece.view.size() ? kMappingAlignment : 0;
    ::madvise(const_cast<std::byte*>(piece.view.data()) - lead, lead + count + tail, MADV_DONTNEED);
  }
#endif
  piece.view = piece.view.subspan(count);
}

void read_pieces(const Pieces& pieces, const ByteSink& sink) {
  constexpr size_t kPartBytes = 1 << 20;
  for (SharedBytes piece : pieces) {
    while (!piece.view.empty()) {
      const size_t count = std::min(piece.view.size(), kPartBytes);
      sink(piece.view.first(count));
      consume(piece, count);
    }
  }
}

ByteSource source_of_pieces(const Pieces& pieces) {
  return [&pieces](const ByteSink& sink) {
    read_pieces(pieces, sink);
    return Status();
  };
}

Status write_pieces(const std::string& path, const Pieces& pieces, Readers readers) {
  return write_file_from(path, source_of_pieces(pieces), readers);
}

}  // namespace redpoll
