// Tensors that a device keeps from task to task and never sends: personalised layers (a job's `private`), and
// an algorithm's state, such as error feedback's residual.
#pragma once

#include "base/tensor.h"
#include "device/runner/state/records.h"

namespace redpoll::sdk {

/// They move on only when the server has accepted the update that they came with. So a task that is done
/// twice starts from the same tensors, and a simulation may leave out the updates that would be dropped.
class PrivateState {
 public:
  /// `records` and `host` must outlive it. `job` is the name of the runner's job.
  PrivateState(Records& records, const Host& host, std::string job)
      : records_(records), host_(host), job_(std::move(job)) {}

  /// Empty if the device has none for this job.
  Result<NamedTensors> read(const std::string& job_id);
  /// Those of the latest other job with this name or id. Empty if the device has none.
  Result<NamedTensors> read_earlier(const std::string& earlier, const std::string& job_id);
  /// What they will be if the task's result is accepted. Call it before that result is stored.
  Status propose(const std::string& job_id, const NamedTensors& tensors);
  /// For the result that was stored last, in this run or an earlier one.
  Status settle(bool is_accepted);

 private:
  Records& records_;
  const Host& host_;
  std::string job_;
  // In place of the records, for a host that has no storage.
  std::optional<Record> current_;
  std::optional<Record> proposed_;
};

}  // namespace redpoll::sdk
