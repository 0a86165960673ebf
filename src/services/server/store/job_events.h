// A job's history: what its operator has done to it, and the replies to the orders that did so.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/tree.h"
#include "services/server/store/job_store.h"

namespace redpoll {

struct JobEvent {
  std::string kind;     // such as "set" or "publish"
  std::string summary;  // a sentence
  Tree::Table detail;
  // `JobEvents::record` fills these in.
  int64_t number = 0;  // from 1
  Time time{};
  int64_t version = 0;  // the job's latest then
};

/// An order that came with an idempotency key, and was carried out.
struct DoneOrder {
  std::string request_hash;
  std::string reply;  // JSON
};

/// It holds nothing in memory, so replicas have nothing to catch up with.
class JobEvents {
 public:
  JobEvents(Database& database, const JobStore& store, int64_t job_key)
      : database_(database), store_(store), job_(job_key) {}

  /// Call it in the transaction that makes the change, after the change.
  void record(const Transaction& transaction, const JobEvent& event, Time now);
  /// In order, from the one with the number `first`.
  std::vector<JobEvent> list(int64_t first = 1) const;

  std::optional<DoneOrder> order(std::string_view key) const;
  void put_order(const Transaction& transaction, std::string_view key, const DoneOrder& order) const;

 private:
  Database& database_;
  const JobStore& store_;
  int64_t job_;
};

}  // namespace redpoll
