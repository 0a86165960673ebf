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
  /// If set, the training data is only what this job's simulation gives to `device`.
  std::optional<Job> share_of;
  std::string device;
};

struct FileData {
  std::shared_ptr<sdk::DataSource> source;
  bool has_held_out = false;
};

/// Refuses a file that is not there. Each is read at the first task that needs it, which says how.
/// `columns` must outlive the source.
Result<FileData> file_source(DeviceFiles files, ColumnsClient& columns);

}  // namespace redpoll
