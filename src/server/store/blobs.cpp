#include "server/store/blobs.h"

#include <algorithm>

namespace redpoll {
namespace {

// SQLite copies a whole row to write it, so a part should fit the processor's cache.
constexpr size_t kPartSize = 1 << 19;

int64_t kind_of(BlobKey key) { return static_cast<int64_t>(key.kind); }

}  // namespace

void write_blob(Database& database, BlobKey key, ByteView bytes) {
  for (int64_t part = 0; !bytes.empty(); ++part) {
    const size_t size = std::min(bytes.size(), kPartSize);
    database.write(
        "INSERT INTO blobs VALUES (?, ?, ?, ?, ?)"
        " ON CONFLICT (job, kind, number, part) DO UPDATE SET bytes = excluded.bytes",
        {key.job, kind_of(key), key.number, part, bytes.first(size)});
    bytes = bytes.subspan(size);
  }
}

size_t blob_size(Database& database, BlobKey key) {
  size_t size = 0;
  database.read("SELECT length(bytes) FROM blobs WHERE job = ? AND kind = ? AND number = ?",
                {key.job, kind_of(key), key.number},
                [&](const SqlRow& row) { size += static_cast<size_t>(row.integer(0)); });
  return size;
}

void read_blob(Database& database, BlobKey key, std::span<std::byte> out) {
  size_t size = 0;
  database.read("SELECT bytes FROM blobs WHERE job = ? AND kind = ? AND number = ? ORDER BY part",
                {key.job, kind_of(key), key.number}, [&](const SqlRow& row) {
                  const ByteView part = row.bytes(0);
                  if (size + part.size() <= out.size()) std::ranges::copy(part, out.subspan(size).begin());
                  size += part.size();
                });
  if (size != out.size()) {
    database.fail({ErrorKind::kIo, text("the stored state is damaged: it has ", size, " bytes where ",
                                        out.size(), " were written")});
  }
}

void delete_blob(Database& database, BlobKey key) {
  database.write("DELETE FROM blobs WHERE job = ? AND kind = ? AND number = ?",
                 {key.job, kind_of(key), key.number});
}

void delete_blobs(Database& database, int64_t job, BlobKind kind) {
  database.write("DELETE FROM blobs WHERE job = ? AND kind = ?", {job, static_cast<int64_t>(kind)});
}

}  // namespace redpoll
