// What a server has lately seen of a job's devices, for telling an operator why the job waits.
#pragma once

#include <map>

#include "federation/store.h"
#include "server/store/database.h"

namespace redpoll {

/// The latest time that something went wrong for a reason, in words for an operator.
struct Complaint {
  Time time{};
  std::string device;
  std::string detail;
};

class Sightings {
 public:
  void check_in(Time now);
  void complain(std::string_view event, Complaint complaint);

  std::optional<Time> last_check_in() const { return last_check_in_; }
  /// By event.
  const std::map<std::string, Complaint, std::less<>>& complaints() const { return complaints_; }

  /// Learns what other replicas have seen, and tells them what this one has.
  void share(Database& database, int64_t job);

 private:
  void merge(const Tree& stored);

  std::optional<Time> last_check_in_;
  std::map<std::string, Complaint, std::less<>> complaints_;
  bool has_news_ = false;
};

}  // namespace redpoll
