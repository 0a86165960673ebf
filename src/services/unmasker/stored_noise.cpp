#include "services/unmasker/stored_noise.h"

#include <algorithm>
#include <cstring>

#include "device/formats/crc32.h"
#include "host/privacy/blt_noise.h"

namespace redpoll::unmasker {
namespace {

constexpr size_t kPartNumbers = 1 << 16;

// Calls `visit(first, part)` for each part, until the transaction fails.
template <class Number>
void for_each_part(const Database& database, std::span<Number> numbers, const auto& visit) {
  for (size_t first = 0; first < numbers.size() && !database.failure(); first += kPartNumbers)
    visit(first, numbers.subspan(first, std::min(kPartNumbers, numbers.size() - first)));
}

}  // namespace

Bytes StoredNoise::read(Kind kind, size_t first, int64_t round, size_t size) {
  Bytes bytes;
  database_.read("SELECT crc32, bytes FROM noise WHERE job = ? AND kind = ? AND first = ? AND round = ?",
                 {job_, static_cast<int64_t>(kind), static_cast<int64_t>(first), round},
                 [&](const SqlRow& row) {
                   if (row.integer(0) == crc32_of(row.bytes(1))) append_bytes(bytes, row.bytes(1));
                 });
  if (bytes.size() != size) {
    database_.fail({ErrorKind::kIo, text("the unmasker's stored noise of round ", round,
                                         " is damaged; put its files back as they were, or cancel the job "
                                         "and submit it again")});
  }
  return bytes;
}

void StoredNoise::write(Kind kind, size_t first, ByteView bytes) {
  database_.lock().write("INSERT OR REPLACE INTO noise VALUES (?, ?, ?, ?, ?, ?)",
                         {job_, static_cast<int64_t>(kind), static_cast<int64_t>(first), round_,
                          int64_t{crc32_of(bytes)}, bytes});
}

// No seed is kept, since a repeated release gets the stored answer.
void StoredNoise::add_to(std::span<int64_t> narrow, bool were_forgotten) {
  const Blt& blt = terms_.blt;
  const bool goes_on = !were_forgotten && (round_ - 1) % blt.block != 0 && !blt.decays.empty();
  for_each_part(database_, narrow, [&](size_t first, std::span<int64_t> part) {
    NoiseBuffers buffers =
        goes_on ? read(Kind::kBuffers, first, round_ - 1, part.size_bytes() * blt.decays.size()) : Bytes();
    const Status added = add_blt_noise(part, terms_.deviation, blt, round_, fresh_key(), buffers);
    if (!added.ok()) database_.fail(added.error());
    if (!buffers.empty()) write(Kind::kBuffers, first, buffers);
  });
  if (round_ % blt.block == 0) {
    database_.lock().write("DELETE FROM noise WHERE job = ? AND kind = ?",
                           {job_, static_cast<int64_t>(Kind::kBuffers)});
  }
}

void StoredNoise::keep_answer(std::span<const int64_t> answer) {
  for_each_part(database_, answer, [&](size_t first, std::span<const int64_t> part) {
    write(Kind::kAnswer, first, std::as_bytes(part));
  });
}

void StoredNoise::read_answer(std::span<int64_t> answer) {
  for_each_part(database_, answer, [&](size_t first, std::span<int64_t> part) {
    const Bytes bytes = read(Kind::kAnswer, first, round_, part.size_bytes());
    if (!database_.failure()) std::memcpy(part.data(), bytes.data(), bytes.size());
  });
}

}  // namespace redpoll::unmasker
