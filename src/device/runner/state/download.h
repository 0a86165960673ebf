// One file, fetched in ranges. What has come of it outlasts a cut connection and a restart.
#pragma once

#include "device/protocol/messages.h"
#include "device/runner/state/records.h"

namespace redpoll::sdk {

/// Bounds what a kill can waste, and what a host must buffer.
constexpr int64_t kRangeBytes = 1 << 20;

/// Identifies a file by its path, size and checksum.
std::string tag_of(const protocol::Download& file);

class Download {
 public:
  explicit Download(Records& records) : records_(records) {}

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

  Records& records_;
  protocol::Download file_;
  std::string tag_;  // empty between files
  Bytes bytes_;
  int64_t parts_ = 0;  // that are stored
};

/// The whole number that follows `prefix` at the start of a header, whose `name` is given in lower case.
std::optional<int64_t> number_in_header(const Headers& headers, std::string_view name,
                                        std::string_view prefix);

}  // namespace redpoll::sdk
