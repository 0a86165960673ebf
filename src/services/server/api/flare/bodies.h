// The JSON bodies of FLARE's requests. Each needs `http::kBodyPadding` readable bytes after it.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "device/update/accumulator.h"

namespace redpoll::flare {

struct Cookie {
  int64_t model_version = 0;  // FLARE's first model is version 1
  int64_t device_selection_id = 0;
};

/// What is of use in any body, but for a result. A string is empty if it is absent.
struct Envelope {
  std::string job_name;
  std::string job_id;
  std::string task_id;
  std::optional<Cookie> cookie;
};

Result<Envelope> read_envelope(ByteView body);

/// With neither member, the result was an update with the model's tensors.
struct Report {
  std::optional<std::string> failure;  // the device's own account of why it has none
  std::optional<UpdateFault> fault;
  bool states_examples = false;  // if not, the update has 1
  /// Of the float buffers. A variance can shrink by more than a float's change could tell.
  std::vector<double> value_changes;
};

/// Overwrites `update` from a body of /result, whose tensors are nested lists if `as_weights` and otherwise
/// ExecuTorch's. Counters are left as differences, and values as zeros. Floats that are not finite are left
/// to `find_fault`.
Result<Report> read_result(ByteView body, const Model& model, const UpdateLayout& layout, bool as_weights,
                           Update& update);

uint64_t max_result_bytes(const Model& model);

}  // namespace redpoll::flare
