// The published models of one job that a device keeps for offline use. There are two records, so the last
// good model stays whole while the next is written, and a candidate can be withdrawn.
#pragma once

#include <array>

#include "device/runner/state/records.h"

namespace redpoll::sdk {

class PublishedModels {
 public:
  /// `records` must outlive it. `job` is a name, so a follow-up job finds its predecessor's.
  PublishedModels(Records& records, const std::string& job);

  /// The newest first. Without `has_content`, only their notes.
  std::vector<Record> read(bool has_content);
  /// Makes this the newest. The one that it replaces is removed afterwards, unless this is a candidate and
  /// that is none. `notes` have `job_id`, and for a candidate `candidate`.
  Status add(Tree notes, Bytes& content);
  /// Removes this job's candidates, and tells whether there were any.
  bool withdraw(const std::string& job_id);

 private:
  std::vector<Record> read_locked(bool has_content);

  Records& records_;
  std::array<std::string, 2> keys_;
};

}  // namespace redpoll::sdk
