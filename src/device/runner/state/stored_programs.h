// The program that a device keeps between runs, so that it need not be fetched again.
#pragma once

#include "device/runner/state/records.h"

namespace redpoll::sdk {

/// A program that would replace another is only a candidate until a task has run on it, so a job that is
/// declined displaces nothing. Failures are reported and tolerated, since a program can be fetched again.
class StoredPrograms {
 public:
  /// `records` must outlive it.
  explicit StoredPrograms(Records& records) : records_(records) {}

  /// The program with this tag, if it is stored. Call it before `add`.
  std::optional<Bytes> find(const std::string& tag);
  void add(const std::string& tag, Bytes& program);
  /// For the program that was last found or added.
  void settle(bool has_run);
  void forget();

 private:
  Records& records_;
  bool has_other_ = false;     // than the one that was last looked for
  bool is_candidate_ = false;  // the one that was last found or added
};

}  // namespace redpoll::sdk
