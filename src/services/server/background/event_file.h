// TensorBoard's event files: checksummed records, each of which holds a protocol buffer.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "host/coordinator/store.h"

namespace redpoll {

struct Scalar {
  std::string tag;
  double value = 0;
};

/// One record, with these scalars for one step.
std::string encode_event(Time time, int64_t step, const std::vector<Scalar>& scalars);

/// Makes the file and its folder if need be, and cuts off whatever follows its last sound record. `visit`
/// gets the step and the first tag of each record that `encode_event` made.
Status recover_event_file(const std::string& path, Time created,
                          const std::function<void(int64_t step, std::string_view tag)>& visit);

/// After a failure the file needs `recover_event_file` again.
Status append_events(const std::string& path, std::string_view records);

}  // namespace redpoll
