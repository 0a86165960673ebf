// What `redpoll device` gives its runner: libcurl, and examples from files.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "cli/device/device_columns.h"
#include "device/runner/runner.h"
#include "host/job/job.h"
#include "services/http/client.h"

namespace redpoll {

/// libcurl sends a request again if a connection that it kept has died. Without `keeps_connection` it cannot.
Result<std::unique_ptr<sdk::Transport>> curl_transport(HttpClient::Options options, bool keeps_connection);

struct DeviceFiles {
  std::string training;
  std::string held_out;                // may be empty
  std::vector<std::string> overrides;  // of the served job's `[data]`
  std::string label;
  /// If set, the training data is only what this job's simulation gives to the runner's device.
  std::optional<Job> share_of;
};

/// Makes the files the runner's data source. Refuses a file that is not there. Each is read at the first task
/// that needs it, which says how. `columns` must outlive the source.
Status use_files(DeviceFiles files, ColumnsClient& columns, sdk::RunnerOptions& runner);

}  // namespace redpoll
