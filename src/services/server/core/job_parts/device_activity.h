// What a job's devices have been doing: the funnel's counts, and the latest complaints, from which an
// operator is told why the job waits. None of it needs the lock, since no reply promises it.
#pragma once

#include <map>

#include "device/protocol/messages.h"
#include "host/coordinator/coordinator.h"
#include "services/server/core/job_parts/registration.h"

namespace redpoll {

/// One time that something went wrong with a device, described for an operator.
struct Complaint {
  Time time{};
  std::string device;
  std::string detail;
};

/// How much of a problem one kind of complaint has been since some time.
struct Prevalence {
  int64_t devices = 0;  // up to `DeviceActivity::kMaxDevices`; all that gave no id count as one
  double weight = 0;    // 1 for each of them, and less the longer ago it last complained
  bool is_repeated = false;
};

class DeviceActivity {
 public:
  static constexpr int64_t kMaxDevices = 16;

  DeviceActivity(JobStore& store, const Registration& registration)
      : store_(store), registration_(registration) {}

  /// Counts what the coordinator has decided.
  void count(const Event& event, const Decision& decision, Time now);
  /// Counts and logs an event of core/funnel.h, and remembers `complaint` as its latest example.
  void complain(std::string_view event, const std::string& cohort, Complaint complaint);
  /// What the job's `[devices.require]` finds lacking in a device that checks in, if anything; it is counted.
  std::optional<std::string> check_eligibility(const std::string& device, const protocol::DeviceInfo& info,
                                               Time now);

  /// Notes that a device has asked for a part of a file of the job after its end, and may ask for more.
  void note_late_range(Time now) { last_late_range_ = now; }
  std::optional<Time> last_late_range() const { return last_late_range_; }

  std::optional<Time> last_check_in() const { return last_check_in_; }
  /// The latest of each event.
  const std::map<std::string, Complaint, std::less<>>& complaints() const { return complaints_; }
  Prevalence prevalence(std::string_view event, Time since, Time now) const;

  /// Learns what other replicas have seen, and tells them what this one has. Only news takes the lock.
  void share(Database& database);

 private:
  struct Occurrence {
    Time time{};
    bool is_repeated = false;
  };

  void count_check_in(const std::string& cohort, Time now);
  void remember(std::string_view event, Complaint complaint);
  void merge(const Tree& stored);

  JobStore& store_;
  const Registration& registration_;
  std::optional<Time> last_check_in_;
  std::optional<Time> last_late_range_;
  std::map<std::string, Complaint, std::less<>> complaints_;
  // By event, the devices that it has happened to most lately.
  std::map<std::string, std::map<std::string, Occurrence>, std::less<>> occurrences_;
  bool has_news_ = false;
};

}  // namespace redpoll
