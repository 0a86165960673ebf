// What changing a job, rolling it back and reopening it do to its rows.
#include "device/formats/crc32.h"
#include "services/server/store/blobs.h"
#include "services/server/store/job_store.h"

namespace redpoll {

void JobStore::put_server_state(const Transaction& transaction, ByteView bytes) {
  // A shorter one would leave parts of the last one behind.
  if (blob_size(database_, {job_, BlobKind::kMoments}) > std::ssize(bytes))
    delete_blobs(transaction, job_, BlobKind::kMoments);
  write_blob(transaction, {job_, BlobKind::kMoments}, bytes);
  summary_.moments_crc32 = crc32_of(bytes);
  state_unwritten_ = true;
}

bool JobStore::has_lost_server_state(bool is_expected) const {
  // Release 0.1.0 stored no checksum.
  const bool had_one =
      summary_.moments_crc32 ? *summary_.moments_crc32 != crc32_of({}) : is_expected && state().version > 0;
  return had_one && blob_size(database_, {job_, BlobKind::kMoments}) == 0;
}

void JobStore::withdraw_from_round(const Transaction& transaction, int64_t round,
                                   std::optional<int64_t> separation) {
  amend(transaction);
  // It was free to take part in this round, so its round before lay at least the separation back.
  transaction.write(
      "UPDATE tasks SET participations = participations - ?, last_round = ?"
      " WHERE job = ? AND kind = 0 AND last_round = ?",
      {int64_t{separation.has_value()}, round - separation.value_or(1), job_, round});
  transaction.write(
      "UPDATE tasks SET version = version - 1 WHERE job = ? AND kind = 0 AND version = ? AND state IN (?, ?)",
      {job_, state().version, static_cast<int64_t>(TaskState::kAccepted),
       static_cast<int64_t>(TaskState::kSurplus)});
}

void JobStore::choose_best_again(const Transaction& transaction, const Job& job) {
  summary_.best.reset();
  state_unwritten_ = true;
  for (const int64_t version : kept_versions()) consider_as_best(transaction, job, version);
}

}  // namespace redpoll
