// Large runs of bytes in the database, cut into parts so that no row is large.
#pragma once

#include <span>

#include "server/store/database.h"

namespace redpoll {

// The numbers are stored.
enum class BlobKind : uint8_t { kPackage, kSum, kWeights, kMoments };

struct BlobKey {
  int64_t job = 0;
  BlobKind kind = BlobKind::kPackage;
  int64_t number = 0;
};

/// One that is there already must have the same size, and is overwritten in place.
void write_blob(Database& database, BlobKey key, ByteView bytes);

size_t blob_size(Database& database, BlobKey key);

/// Fails the transaction unless the blob has exactly the size of `out`.
void read_blob(Database& database, BlobKey key, std::span<std::byte> out);

void delete_blob(Database& database, BlobKey key);
/// Those of any number.
void delete_blobs(Database& database, int64_t job, BlobKind kind);

}  // namespace redpoll
