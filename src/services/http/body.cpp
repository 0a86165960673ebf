#include "services/http/body.h"

#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <system_error>
#include <utility>

namespace redpoll::http {
namespace {

/// Bodies up to this size are outside the budget, since they must get through whatever else is being
/// uploaded.
constexpr uint64_t kTinyBody = 4096;
constexpr uint64_t kMaxInMemory = 8 << 20;
/// Sizes are rounded up to this, so that a job's updates, which are nearly equal, reuse each other's blocks.
constexpr uint64_t kBlockUnit = 16 << 10;

Error spool_failure() {
  return {ErrorKind::kIo, text("cannot keep the request's body: ", std::generic_category().message(errno))};
}

}  // namespace

std::shared_ptr<std::byte[]> BodyMemory::take(uint64_t size) {
  if (size <= kTinyBody) return std::make_shared<std::byte[]>(size + kBodyPadding);
  if (size > kMaxInMemory) return nullptr;
  const uint64_t rounded = (size + kBodyPadding + kBlockUnit - 1) / kBlockUnit * kBlockUnit;
  Block block = reserve(rounded);
  if (!block) return nullptr;
  return {block.release(),
          [self = shared_from_this(), rounded](std::byte* bytes) { self->give_back(Block(bytes), rounded); }};
}

BodyMemory::Block BodyMemory::reserve(uint64_t size) {
  const std::lock_guard lock(mutex_);
  was_asked_ = true;
  if (auto spare = spare_.extract(size)) return std::move(spare.mapped());
  while (held_ + size > budget_ && !spare_.empty()) held_ -= spare_.extract(spare_.begin()).key();
  if (held_ + size > budget_) return nullptr;
  // Without the memory, the body goes to the disk.
  Block block(new (std::nothrow) std::byte[size]);
  if (block) held_ += size;
  return block;
}

void BodyMemory::drop_idle_spares() {
  const std::lock_guard lock(mutex_);
  if (std::exchange(was_asked_, false)) return;
  while (!spare_.empty()) held_ -= spare_.extract(spare_.begin()).key();
}

void BodyMemory::give_back(Block block, uint64_t size) {
  const std::lock_guard lock(mutex_);
  // In front of its equals, since it is the likeliest to be in the cache.
  spare_.emplace_hint(spare_.lower_bound(size), size, std::move(block));
}

Body::Body(BodyMemory& memory, std::shared_ptr<Spool> spool, uint64_t expected)
    : memory_(memory), spool_(std::move(spool)), block_(memory.take(expected)), capacity_(expected) {}

Body::~Body() {
  if (file_ >= 0) ::close(file_);
  spool_->held -= claimed_;
  spool_->settle(promised_);
}

std::span<std::byte> Body::room() {
  if (!block_) return {};
  return {block_.get() + size_, capacity_ - size_};
}

Status Body::append(ByteView bytes) {
  if (file_ < 0 && (!block_ || bytes.size() > room().size())) RP_TRY(grow(size_ + bytes.size()));
  if (block_) {
    std::ranges::copy(bytes, room().begin());
  } else {
    RP_TRY(claim(size_ + bytes.size()));
    RP_TRY(write(bytes));
  }
  size_ += bytes.size();
  return {};
}

Status Body::claim(uint64_t total) {
  if (total <= claimed_) return {};
  const uint64_t of_others = spool_->held - claimed_;
  if (of_others > 0 && of_others + total > spool_->budget) {
    return Error{ErrorKind::kIo,
                 text("cannot keep the request's body: the uploads that wait on disk are limited to ",
                      spool_->budget, " bytes")};
  }
  RP_TRY(spool_->promise(total - claimed_).within("cannot keep the request's body"));
  promised_ += total - claimed_;
  spool_->held += total - claimed_;
  claimed_ = total;
  return {};
}

Status Body::grow(uint64_t needed) {
  const std::shared_ptr<std::byte[]> old = std::move(block_);
  const ByteView kept(old.get(), size_);
  capacity_ = std::max(4 * capacity_, needed);
  if (old) block_ = memory_.take(capacity_);
  if (block_) {
    std::ranges::copy(kept, block_.get());
    return {};
  }
  RP_TRY(claim(needed));
  std::string path = spool_->folder + "/body-XXXXXX";
  file_ = ::mkstemp(path.data());
  if (file_ < 0) return spool_failure();
  ::unlink(path.c_str());
  return write(kept);
}

Status Body::write(ByteView bytes) {
  // Others may have filled the disk since the promise.
  RP_TRY(spool_->check_write(bytes.size()).within("cannot keep the request's body"));
  const uint64_t settled = std::min<uint64_t>(promised_, bytes.size());
  promised_ -= settled;
  spool_->settle(settled);
  while (!bytes.empty()) {
    const ssize_t count = ::write(file_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) return spool_failure();
    if (count > 0) bytes = bytes.subspan(static_cast<size_t>(count));
  }
  return {};
}

Result<SharedBytes> Body::finish() {
  if (block_) return SharedBytes{{block_.get(), size_}, block_};
  RP_TRY(write(std::array<std::byte, kBodyPadding>{}));
  const SharedBytes mapped = map_descriptor(file_, size_ + kBodyPadding);
  if (!mapped.owner && errno == ENOMEM) throw std::bad_alloc();
  if (!mapped.owner) return spool_failure();
  // The file keeps its room on the disk for as long as it is mapped.
  const auto unmap = [owner = mapped.owner, spool = spool_,
                      claimed = std::exchange(claimed_, 0)](const void*) mutable {
    owner.reset();
    spool->held -= claimed;
  };
  return SharedBytes{mapped.view.first(size_), {mapped.view.data(), unmap}, /*is_mapped=*/true};
}

}  // namespace redpoll::http
