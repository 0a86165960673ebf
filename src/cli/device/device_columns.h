// How `redpoll device` comes to read a table by name when the job's model names no columns. The server's side
// is in services/server/core/columns.h.
#pragma once

#include <optional>
#include <string>

#include "device/runner/runner.h"
#include "host/readers/request.h"

namespace redpoll {

/// Stands between the runner and its transport, from where it can make a request with the device's own
/// credential, which the runner shows nobody else.
class ColumnsClient final : public sdk::Transport {
 public:
  /// The transport and the signal must outlive it.
  ColumnsClient(sdk::Transport& transport, const sdk::RunnerOptions& options, const sdk::AbortSignal& abort);

  sdk::Response send(const sdk::Request& request, const sdk::AbortSignal& abort) override;

  /// As `load_data`; but if the request's model names no columns, a table is read with the job's.
  /// While the server is away the error is of kind `kCancelled`, so that the task is tried again.
  Result<LoadedData> read_by_name(DataRequest request, const sdk::Context& context);

  /// Gives the job's model the columns that its devices have agreed on, if any.
  void add_columns_to(Model& model);

 private:
  /// The columns that the server keeps; nothing if it takes tables by position.
  Result<std::optional<DataDescription>> propose(const DataDescription& own);
  /// The job's columns, which may become those of `table`. That is null unless it has a header.
  Result<DataDescription> agree(const LoadedData* table, bool may_propose);

  sdk::Transport& transport_;
  const sdk::AbortSignal& abort_;
  bool speaks_our_protocol_;
  bool has_demands_;
  bool pins_keys_;
  std::string authorization_;  // of the runner's latest request
  std::string job_id_;         // empty until the server is asked for its columns
  DataDescription agreed_;
};

}  // namespace redpoll
