#include "services/server/store/part_rows.h"

#include <algorithm>

namespace redpoll {

int64_t PartRows::received(const PartedUpload& upload) const {
  return database_.read_integer(
      "SELECT start + length(bytes) FROM parts WHERE job = ? AND task = ? AND upload = ? AND total = ?"
      " ORDER BY start DESC LIMIT 1",
      {job_, upload.task, upload.id, upload.bytes});
}

int64_t PartRows::bytes_begun() const {
  return database_.read_integer("SELECT CAST(sum(total) AS BIGINT) FROM parts WHERE start = 0");
}

bool PartRows::read(const PartedUpload& upload, std::span<std::byte> whole) const {
  // A query's whole result is in memory, so each takes only the parts that start within so many bytes.
  constexpr int64_t kAtOnce = 2 << 20;
  int64_t done = 0;
  const auto take = [&](const SqlRow& row) {
    const ByteView part = row.bytes(1);
    if (row.integer(0) != done || std::ssize(part) > std::ssize(whole) - done) return;
    std::ranges::copy(part, whole.begin() + done);
    done += std::ssize(part);
  };
  for (int64_t before = -1; before < done && done < std::ssize(whole);) {
    before = done;
    database_.read(
        "SELECT start, bytes FROM parts WHERE job = ? AND task = ? AND upload = ? AND start >= ? AND start < "
        "?"
        " ORDER BY start",
        {job_, upload.task, upload.id, done, done + kAtOnce}, take);
  }
  return done == std::ssize(whole);
}

void PartRows::append(const Transaction& transaction, const PartedUpload& upload, int64_t start,
                      ByteView part) const {
  transaction.write("INSERT INTO parts VALUES (?, ?, ?, ?, ?, ?)",
                    {job_, upload.task, start, upload.id, upload.bytes, part});
}

void PartRows::drop(const Transaction& transaction, int64_t task) const {
  if (database_.is_shared()) transaction.write("DELETE FROM parts WHERE job = ? AND task = ?", {job_, task});
}

void PartRows::drop_all(const Transaction& transaction) const {
  if (database_.is_shared()) transaction.write("DELETE FROM parts WHERE job = ?", {job_});
}

}  // namespace redpoll
