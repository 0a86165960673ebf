// TensorBoard's event files: checksummed records, each of which holds a protocol buffer.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"

namespace redpoll {

struct Scalar {
  std::string tag;
  double value = 0;
};

/// One record, with these scalars for one step. Times count from 1970.
std::string encode_event(std::chrono::milliseconds time, int64_t step, const std::vector<Scalar>& scalars);

/// One record for the tab "Text", which shows the first 2,000 bytes as they are.
std::string encode_text(std::chrono::milliseconds time, int64_t step, std::string_view tag,
                        std::string_view content);

/// One record, at which a TensorBoard that is open forgets what it has read from the folder's earlier files.
std::string encode_restart(std::chrono::milliseconds time);

/// Makes the file and its folder if need be, and cuts off whatever follows its last sound record. `visit`
/// gets the step and the first tag of each record that `encode_event` or `encode_text` made.
Status recover_event_file(const std::string& path, std::chrono::milliseconds created,
                          const std::function<void(int64_t step, std::string_view tag)>& visit);

/// After a failure the file needs `recover_event_file` again.
Status append_events(const std::string& path, std::string_view records);

}  // namespace redpoll
