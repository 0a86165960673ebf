// What has been found wrong with one job's stored rows.
#pragma once

#include <optional>
#include <set>
#include <string>

#include "services/sql/database.h"

namespace redpoll {

/// It is kept only in memory, so that a restart looks again and finds rows that were put right.
class Damage {
 public:
  explicit Damage(Database& database) : database_(database) {}

  /// What keeps the job from going on, such as "the open round's sum fails its checksum".
  const std::optional<std::string>& to_job() const { return to_job_; }
  /// The versions whose weights cannot be read.
  const std::set<int64_t>& versions() const { return versions_; }
  /// All of it as one message; empty if there is none.
  std::string description() const;
  /// For a request that it keeps from being answered.
  Error error() const { return {ErrorKind::kIo, "a job's stored state is damaged: " + description()}; }
  /// Whether some lies on corrupt pages, which cannot even be deleted.
  bool is_in_pages() const { return is_in_pages_; }

  void note(std::string what);
  void note_version(int64_t version);
  /// For a version that is no longer kept. Returns whether it was damaged.
  bool forget_version(int64_t version) { return versions_.erase(version) > 0; }
  /// `note`, for damage that is met in the middle of a change. It dooms the transaction, with
  /// `Cause::kDamage`.
  void stop_work(std::string what);
  /// The job has got past it on another replica, which had the sound numbers in memory.
  void clear() { to_job_.reset(); }

 private:
  Database& database_;
  std::optional<std::string> to_job_;
  std::set<int64_t> versions_;
  bool is_in_pages_ = false;
};

/// Whether a text has the checksum in this column of its row. Release 0.1.0 left none, and any text has that.
bool has_checksum(std::string_view content, const SqlRow& row, size_t column);

}  // namespace redpoll
