// What a server has lately seen of a job's devices, for telling an operator why the job waits.
#pragma once

#include <map>

#include "host/coordinator/store.h"
#include "services/sql/database.h"

namespace redpoll {

/// The latest time that something went wrong for a reason, in words for an operator.
struct Complaint {
  Time time{};
  std::string device;
  std::string detail;
};

/// How much of a problem one kind of complaint has been since some time.
struct Prevalence {
  int64_t devices = 0;  // up to `Sightings::kMostDevices`; all that gave no id count as one
  double weight = 0;    // 1 for each of them, and less the longer ago it last complained
  bool is_repeated = false;
};

class Sightings {
 public:
  static constexpr int64_t kMostDevices = 16;

  void check_in(Time now);
  void complain(std::string_view event, Complaint complaint);

  std::optional<Time> last_check_in() const { return last_check_in_; }
  /// By event.
  const std::map<std::string, Complaint, std::less<>>& complaints() const { return complaints_; }

  Prevalence prevalence(std::string_view event, Time since, Time now) const;

  /// Learns what other replicas have seen, and tells them what this one has.
  void share(Database& database, int64_t job);

 private:
  struct Complainer {
    Time time{};
    bool is_repeated = false;
  };

  void note(std::string_view event, const std::string& device, Time time);
  void merge(const Tree& stored);

  std::optional<Time> last_check_in_;
  std::map<std::string, Complaint, std::less<>> complaints_;
  std::map<std::string, std::map<std::string, Complainer>, std::less<>>
      complainers_;  // by event, the latest devices
  bool has_news_ = false;
};

}  // namespace redpoll
