// Large runs of bytes in the database, cut into parts so that no row is large.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

// The numbers are stored.
enum class BlobKind : uint8_t { kPackage, kSum, kWeights, kMoments, kRowVersions, kNoiseBuffers };

struct BlobKey {
  int64_t job = 0;
  BlobKind kind = BlobKind::kPackage;
  int64_t number = 0;
};

/// SQLite copies a whole row to write it, so a part should fit the processor's cache.
constexpr size_t kBlobPartSize = 1 << 19;

/// A blob that is there already must have the same size, and is overwritten in place. If there is a
/// `transform`, what it makes of each part is stored.
void write_blob(const Transaction& transaction, BlobKey key, ByteView bytes,
                const std::function<ByteView(ByteView)>& transform = {});

/// One part of a blob. All but the last have `kBlobPartSize` bytes.
void write_blob_part(const Transaction& transaction, BlobKey key, int64_t part, ByteView bytes);

/// In bytes; 0 if there is none.
int64_t blob_size(Database& database, BlobKey key);

/// Gives each part in order. False if the blob lies on corrupt pages, which also fails the transaction.
bool visit_blob(Database& database, BlobKey key, const std::function<void(ByteView)>& visit);

/// Nothing if it is damaged. If the transaction has failed for another cause, the bytes mean nothing.
std::optional<Bytes> read_blob(Database& database, BlobKey key, std::optional<int64_t> crc32);

void delete_blob(const Transaction& transaction, BlobKey key);
/// Deletes all of a job's blobs of one kind.
void delete_blobs(const Transaction& transaction, int64_t job, BlobKind kind);

}  // namespace redpoll
