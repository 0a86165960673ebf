// Where a request's body is kept: in memory while a budget lasts, and otherwise in a file that has no name.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <span>

#include "base/result.h"
#include "services/http/message.h"
#include "services/http/spool.h"

namespace redpoll::http {

/// A pool of memory for bodies, within a budget. Large blocks are reused, since fresh pages cost more than
/// the upload itself.
class BodyMemory : public std::enable_shared_from_this<BodyMemory> {
 public:
  explicit BodyMemory(uint64_t budget) : budget_(budget) {}

  /// A block of `size` bytes and `kBodyPadding` more; null if there is no room. Any thread may drop it.
  std::shared_ptr<std::byte[]> take(uint64_t size);
  /// Frees the spare blocks, if none was asked for since the last call.
  void drop_idle_spares();

 private:
  using Block = std::unique_ptr<std::byte[]>;

  Block reserve(uint64_t size);
  void give_back(Block block, uint64_t size);

  std::mutex mutex_;
  uint64_t budget_;
  bool was_asked_ = false;
  uint64_t held_ = 0;                     // bytes, including the spare blocks
  std::multimap<uint64_t, Block> spare_;  // free blocks, by size
};

/// One body, as it arrives.
class Body {
 public:
  /// `memory` must outlive it. It makes room for `expected` bytes, and grows if need be.
  Body(BodyMemory& memory, std::shared_ptr<Spool> spool, uint64_t expected);
  Body(const Body&) = delete;
  Body& operator=(const Body&) = delete;
  ~Body();

  uint64_t size() const { return size_; }

  /// Fails if the expected bytes fit neither in memory nor in the spool. Ask before any is read.
  Status reserve() { return block_ ? Status() : claim(capacity_); }

  /// The free part of the block, to read into without a copy; then call `filled`. Empty for a body in a file.
  std::span<std::byte> room();
  void filled(size_t count) { size_ += count; }

  Status append(ByteView bytes);
  /// The whole body, followed by `kBodyPadding` readable bytes. A file is mapped.
  Result<SharedBytes> finish();

 private:
  Status claim(uint64_t total);
  Status grow(uint64_t needed);
  Status write(ByteView bytes);

  BodyMemory& memory_;
  std::shared_ptr<Spool> spool_;
  uint64_t claimed_ = 0;   // of the spool
  uint64_t promised_ = 0;  // of those, the bytes that are not yet written
  std::shared_ptr<std::byte[]> block_;
  uint64_t capacity_;
  uint64_t size_ = 0;
  int file_ = -1;
};

}  // namespace redpoll::http
