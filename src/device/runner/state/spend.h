// A device's own count of its turns in each job, and of what they have cost. It is stored in two copies,
// apart from the records of jobs, which make room for one another.
#pragma once

#include <array>
#include <vector>

#include "device/runner/state/records.h"

namespace redpoll::sdk {

/// Beyond so many, the oldest job counts as if the device had taken all the turns that it allows.
constexpr size_t kMaxCountedJobs = 256;

/// Stored as it lies in memory. A cost is the square of the Gaussian mechanism's `mu`, so costs add up.
struct JobSpend {
  std::array<char, 64> noise{};  // the hash of the job's id and terms: turns under one noise share a cost
  uint64_t job = 0;              // a hash of the id alone
  int64_t sent = 0;              // updates that have left the device
  int64_t used = 0;              // those, less the ones that the server says are in no sum
  int64_t round = 0;             // in which the latest of these began
  double cost = 0;
  double most = 0;  // the cost of all the turns that the job allows

  // Of the latest update.
  uint64_t update = 0;       // its random name
  uint64_t task = 0;         // a hash of its task's id; 0 once the turn is taken back
  int64_t round_before = 0;  // what `round` and `cost` become then
  double cost_before = 0;
};

struct Spend {
  /// Stored as it lies in memory.
  struct Head {
    int64_t writes = 0;  // tells the later copy
    int64_t sent = 0;    // in all jobs
    double cost = 0;     // of those that are no longer listed; infinite once the count has been lost
  };

  Head head;
  std::vector<JobSpend> jobs;  // the latest last

  double cost() const;
  /// Makes this job the latest, and lists it if it is new.
  JobSpend& turn_to(std::string_view noise);
};

/// With one copy damaged it is the other, and with both its cost is infinite. `is_damaged` says whether it
/// should be written again.
Result<Spend> read_spend(Records& records, bool& is_damaged);
/// Hold the records' lock, from before it was read.
Status write_spend(Records& records, Spend& spend);

}  // namespace redpoll::sdk
