// What the unmasker keeps of a job whose noise is a BLT's: the buffers for its next round, and its latest
// answer. Both are stored in parts, so neither meets SQLite's limit on a blob, and the buffers are never all
// in memory.
#pragma once

#include <vector>

#include "device/update/terms.h"
#include "services/sql/database.h"

namespace redpoll::unmasker {

/// For one round of one job. A part that is missing or damaged dooms the transaction.
class StoredNoise {
 public:
  /// `job` is the hash of the terms, and `round` counts from 1. The arguments must outlive it.
  StoredNoise(Database& database, const MaskingTerms& terms, const std::string& job, int64_t round)
      : database_(database), terms_(terms), job_(job), round_(round) {}

  /// Adds fresh noise to the narrow numbers, and replaces the buffers of the round before by this one's.
  /// Where those were forgotten, it starts from none.
  void add_to(std::span<int64_t> narrow, bool were_forgotten);
  /// In place of the answer of the round before.
  void keep_answer(std::span<const int64_t> answer);
  void read_answer(std::span<int64_t> answer);

 private:
  enum class Kind : uint8_t { kBuffers, kAnswer };

  Bytes read(Kind kind, size_t first, int64_t round, size_t size);
  void write(Kind kind, size_t first, ByteView bytes);

  Database& database_;
  const MaskingTerms& terms_;
  const std::string& job_;
  int64_t round_;
};

}  // namespace redpoll::unmasker
