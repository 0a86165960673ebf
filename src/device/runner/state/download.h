// A job's files on the device: a download that outlasts a cut connection and a restart, and the program that
// is kept so that it need not be fetched again.
#pragma once

#include "device/protocol/messages.h"
#include "device/runner/state/records.h"

namespace redpoll::sdk {

/// Bounds what a kill can waste, and what a host must buffer.
constexpr int64_t kRangeBytes = 1 << 20;

/// Identifies a file by its path, size and checksum.
std::string tag_of(const protocol::Download& file);

/// One file, fetched in ranges.
class Download {
 public:
  /// `prefix` starts the keys of its records.
  explicit Download(Records& records, const char* prefix = "") : records_(records), prefix_(prefix) {}

  /// Goes on with what there is of the same file, in memory or in storage, and drops that of any other.
  void begin(const protocol::Download& file);
  bool is_complete() const { return std::ssize(bytes_) >= file_.bytes; }

  /// The request for the next range, without credentials.
  Request request() const;
  /// For a status of 200 or 206, cut or not. Whether it brought anything new.
  bool take(Response& response);
  /// Gives the complete file if its checksum is right. Either way, nothing of it is kept.
  Result<Bytes> finish();

 private:
  void forget();
  std::string key_of(int64_t part) const { return text(prefix_, "download-", part); }

  Records& records_;
  const char* prefix_;
  protocol::Download file_;
  std::string tag_;  // empty between files
  Bytes bytes_;
  int64_t parts_ = 0;  // that are stored
};

/// The whole number that follows `prefix` at the start of a header, whose `name` is given in lower case.
std::optional<int64_t> number_in_header(const Headers& headers, std::string_view name,
                                        std::string_view prefix);

/// A program that would replace another is only a candidate until a task has run on it, so a job that is
/// declined displaces nothing. Failures are reported and tolerated, since a program can be fetched again.
class StoredPrograms {
 public:
  /// `records` must outlive it. `prefix` starts the keys of its records.
  explicit StoredPrograms(Records& records, const char* prefix = "")
      : records_(records), program_key_(text(prefix, "program")), candidate_key_(program_key_ + "-next") {}

  /// The program with this tag, if it is stored. Call it before `add`.
  std::optional<Bytes> find(const std::string& tag);
  void add(const std::string& tag, Bytes& program);
  /// For the program that was last found or added.
  void settle(bool has_run);
  void forget();

 private:
  Records& records_;
  std::string program_key_;
  std::string candidate_key_;
  bool has_other_ = false;     // than the one that was last looked for
  bool is_candidate_ = false;  // the one that was last found or added
};

}  // namespace redpoll::sdk
