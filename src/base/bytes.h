// Bytes, and reading untrusted ones: every access is checked against the end.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace redpoll {

static_assert(std::endian::native == std::endian::little, "files are read as little-endian memory");

using Bytes = std::vector<std::byte>;
using ByteView = std::span<const std::byte>;

/// Bytes with whatever keeps them alive: a buffer, or a mapped file.
struct SharedBytes {
  ByteView view;
  std::shared_ptr<const void> owner;
  bool is_mapped = false;  // so that they are no part of the process's private memory
};

/// Vector loops may read this many bytes past the end of their operands.
constexpr size_t kSlackBytes = 64;

inline std::string_view as_text(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline ByteView bytes_of(std::string_view characters) { return std::as_bytes(std::span(characters)); }

inline void append_bytes(Bytes& out, ByteView bytes) { out.insert(out.end(), bytes.begin(), bytes.end()); }
inline void append_bytes(Bytes& out, std::string_view characters) { append_bytes(out, bytes_of(characters)); }

/// `size` bytes from `offset`. `what` names them in the error.
inline Result<ByteView> slice_bytes(ByteView bytes, uint64_t offset, uint64_t size, std::string_view what) {
  if (offset > bytes.size() || size > bytes.size() - offset) {
    return invalid("truncated or damaged: ", what, " needs ", size, " bytes at byte ", offset,
                   ", but the data ends at byte ", bytes.size());
  }
  return bytes.subspan(static_cast<size_t>(offset), static_cast<size_t>(size));
}

/// A cursor over bytes, which must outlive it.
class ByteReader {
 public:
  explicit ByteReader(ByteView bytes) : bytes_(bytes) {}

  size_t position() const { return position_; }
  size_t remaining() const { return bytes_.size() - position_; }

  Result<ByteView> take(uint64_t size, std::string_view what) {
    const ByteView taken = RP_TRY(slice_bytes(bytes_, position_, size, what));
    position_ += taken.size();
    return taken;
  }

  /// A little-endian number.
  template <class T>
  Result<T> read(std::string_view what) {
    const ByteView taken = RP_TRY(take(sizeof(T), what));
    T number;
    std::memcpy(&number, taken.data(), sizeof(T));
    return number;
  }

 private:
  ByteView bytes_;
  size_t position_ = 0;
};

}  // namespace redpoll
