// Where the parts of updates wait until the last has come. Their devices have encrypted them, and send the
// key only then, so what is left of them on a disk or in a log tells nothing.
#pragma once

#include "services/http/spool.h"
#include "services/server/core/job_loop.h"
#include "services/server/store/part_rows.h"

namespace redpoll {

/// One serves all jobs. Each job's loop may call it for that job.
class WaitingParts {
 public:
  virtual ~WaitingParts() = default;

  /// How many of its first bytes are there.
  virtual int64_t received(ServedJob& job, const PartedUpload& upload) = 0;
  /// Adds the part that follows those. The first takes the room for all, and replaces any other upload of the
  /// task. An error means that there is no room just now.
  virtual Status append(ServedJob& job, const PartedUpload& upload, int64_t start, ByteView part) = 0;
  /// Whether the parts have filled `whole`.
  virtual bool read(ServedJob& job, const PartedUpload& upload, std::span<std::byte> whole) = 0;
  virtual void drop(ServedJob& job, int64_t task) = 0;
  /// For each loop's observer: drops the parts of tasks that have ended.
  virtual void sweep(Jobs& /*jobs*/) {}
};

/// For replicas, which share nothing else. A task's end deletes its rows. All the uploads that have begun may
/// have `budget` bytes together.
std::shared_ptr<WaitingParts> parts_in_database(uint64_t budget);

/// For a lone server: a file for each upload, in the spool and within as much again as its budget. SQLite
/// would write each byte four times, and need room on the disk to delete it.
std::shared_ptr<WaitingParts> parts_in_files(std::shared_ptr<http::Spool> spool);

/// An upload that is alone may pass the budget, or it could never be sent.
Status check_parts_budget(uint64_t begun, const PartedUpload& upload, uint64_t budget);

}  // namespace redpoll
