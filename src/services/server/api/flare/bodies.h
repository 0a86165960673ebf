// The JSON bodies of FLARE's requests. Each needs `http::kBodyPadding` readable bytes after it.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.h"
#include "device/update/accumulator.h"

namespace redpoll::flare {

/// What a device is given with a task, and sends back with its next request.
struct Cookie {
  int64_t model_version = 0;  // FLARE's first model is version 1
  int64_t device_selection_id = 0;
};

/// The members that any request's body may have. A string is empty if it is absent.
struct Envelope {
  std::string job_name;
  std::string job_id;
  std::string task_id;
  std::optional<Cookie> cookie;
};

Result<Envelope> read_envelope(ByteView body);

/// What a result said beside its update. With neither `failure` nor `fault`, the update is whole.
struct Report {
  std::optional<std::string> failure;  // the device's reason for having no update
  std::optional<UpdateFault> fault;
  bool states_examples = false;  // if not, the update has 1
  /// The changes of the float buffers. They are doubles because a variance can shrink so far that a float's
  /// rounding of the change would exceed what is left.
  std::vector<double> value_changes;
  std::string_view reason = "failed";  // under which a `failure` is counted
};

/// Overwrites `update` from a body of /result, whose tensors are nested lists if `as_weights` and otherwise
/// ExecuTorch's. Counters are left as differences, and values as zeros. Floats that are not finite are left
/// to `find_fault`.
Result<Report> read_result(ByteView body, const Model& model, const UpdateLayout& layout, bool as_weights,
                           Update& update);

/// The largest body that /result takes for this model.
uint64_t max_result_bytes(const Model& model);

}  // namespace redpoll::flare
