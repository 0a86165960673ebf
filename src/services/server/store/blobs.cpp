#include "services/server/store/blobs.h"

#include <algorithm>

#include "device/formats/crc32.h"

namespace redpoll {
namespace {

int64_t kind_of(BlobKey key) { return static_cast<int64_t>(key.kind); }

}  // namespace

void write_blob_part(const Transaction& transaction, BlobKey key, int64_t part, ByteView bytes) {
  transaction.write(
      "INSERT INTO blobs VALUES (?, ?, ?, ?, ?)"
      " ON CONFLICT (job, kind, number, part) DO UPDATE SET bytes = excluded.bytes",
      {key.job, kind_of(key), key.number, part, bytes});
}

void write_blob(const Transaction& transaction, BlobKey key, ByteView bytes,
                const std::function<ByteView(ByteView)>& transform) {
  for (int64_t part = 0; !bytes.empty(); ++part) {
    const size_t size = std::min(bytes.size(), kBlobPartSize);
    write_blob_part(transaction, key, part, transform ? transform(bytes.first(size)) : bytes.first(size));
    bytes = bytes.subspan(size);
  }
}

int64_t blob_size(Database& database, BlobKey key) {
  return database.read_integer(
      "SELECT sum(length(bytes)) FROM blobs WHERE job = ? AND kind = ? AND number = ?",
      {key.job, kind_of(key), key.number});
}

bool visit_blob(Database& database, BlobKey key, const std::function<void(ByteView)>& visit) {
  if (database.failure()) return true;
  // PostgreSQL's client holds all the rows of a statement at once.
  constexpr int64_t kPartsAtOnce = 16;
  for (int64_t next = 0, rows = kPartsAtOnce; std::exchange(rows, 0) == kPartsAtOnce;) {
    database.read(
        "SELECT bytes, part FROM blobs WHERE job = ? AND kind = ? AND number = ? AND part >= ? ORDER BY part "
        "LIMIT ?",
        {key.job, kind_of(key), key.number, next, kPartsAtOnce}, [&](const SqlRow& row) {
          visit(row.bytes(0));
          next = row.integer(1) + 1;
          ++rows;
        });
  }
  return !database.claim_corruption();
}

std::optional<Bytes> read_blob(Database& database, BlobKey key, std::optional<int64_t> crc32) {
  if (database.failure()) return Bytes();
  const int64_t size = blob_size(database, key);
  Bytes bytes;
  bytes.reserve(static_cast<size_t>(size) + kSlackBytes);  // so that tensors may share them
  const auto append = [&](ByteView part) { bytes.insert(bytes.end(), part.begin(), part.end()); };
  if (database.claim_corruption() || !visit_blob(database, key, append)) return std::nullopt;
  if (!database.failure() && crc32 && crc32_of(bytes) != *crc32) return std::nullopt;
  return bytes;
}

void delete_blob(const Transaction& transaction, BlobKey key) {
  transaction.write("DELETE FROM blobs WHERE job = ? AND kind = ? AND number = ?",
                    {key.job, kind_of(key), key.number});
}

void delete_blobs(const Transaction& transaction, int64_t job, BlobKind kind) {
  transaction.write("DELETE FROM blobs WHERE job = ? AND kind = ?", {job, static_cast<int64_t>(kind)});
}

}  // namespace redpoll
