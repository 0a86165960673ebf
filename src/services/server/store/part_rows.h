// The parts of updates that have not arrived whole, as rows of a database that replicas share. Their devices
// have encrypted them, and keep the keys. They are no part of a job's state, so a copy leaves them out.
#pragma once

#include "services/sql/database.h"

namespace redpoll {

/// An update that comes in parts. A task has one at a time.
struct PartedUpload {
  int64_t task = 0;
  std::string id;     // the device's name for it: letters and digits
  int64_t bytes = 0;  // of all its parts

  bool operator==(const PartedUpload&) const = default;
};

/// One job's.
class PartRows {
 public:
  PartRows(Database& database, int64_t job_key) : database_(database), job_(job_key) {}

  int64_t received(const PartedUpload& upload) const;
  /// The whole sizes of all the uploads that have begun, in any job.
  int64_t bytes_begun() const;
  /// Whether the parts have filled `whole`.
  bool read(const PartedUpload& upload, std::span<std::byte> whole) const;

  void append(const Transaction& transaction, const PartedUpload& upload, int64_t start, ByteView part) const;
  void drop(const Transaction& transaction, int64_t task) const;
  void drop_all(const Transaction& transaction) const;

 private:
  Database& database_;
  int64_t job_;
};

}  // namespace redpoll
