// Plays the devices' part against the coordinator, one round at a time. Devices are all equally quick, so
// they report in the order in which they got their tasks.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "data/sampling.h"
#include "federation/coordinator.h"
#include "federation/memory_store.h"
#include "simulator/setup.h"
#include "simulator/workers.h"

namespace redpoll {

struct RoundOutcome {
  bool advanced = false;  // false if no device gave an update that could be used
  double learning_rate = 0;
  int64_t updates = 0;
  int64_t refused = 0;
  int64_t declined = 0;
  int64_t capped = 0;  // updates that stood for more examples than `federation.weight_cap`
  int64_t examples = 0;
  double loss_sum = 0;        // of the accepted updates, each times its examples
  std::string first_refusal;  // the device and the reason
};

class RoundDriver {
 public:
  /// Both must outlive it.
  RoundDriver(const Setup& setup, Workers& workers);

  Result<RoundOutcome> run_round();
  const Store& store() const { return store_; }

 private:
  struct Assignment {
    int64_t device = 0;
    TaskRow task;
    std::shared_ptr<const NamedTensors> weights;  // of the task's version
    std::shared_ptr<const Dataset> data;
    Reply reply;
    double loss = 0;
  };

  Result<Reply> send(const Event& event);
  Status check_in(LazyShuffle& arrivals);
  Status run_together(std::span<Assignment> assignments);
  Status run_one(Worker& worker, Assignment& assignment);
  void count(const Assignment& assignment, RoundOutcome& outcome) const;

  const Job& job_;
  const LocalTraining& local_;
  const BatchTransform& transform_;
  const Fleet& fleet_;
  Workers& workers_;
  Coordinator coordinator_;
  std::mutex mutex_;  // makes an event a transaction
  MemoryStore store_;
  std::vector<Assignment> waiting_;  // open tasks, oldest first
  Time now_{};
};

}  // namespace redpoll
