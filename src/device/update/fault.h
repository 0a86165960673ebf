// What makes an update unfit to be summed.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "device/update/update.h"

namespace redpoll {

enum class FaultKind : uint8_t { kMisshapen, kNotFinite, kOutOfRange, kOutlier };

struct UpdateFault {
  FaultKind kind;
  std::string detail;
};

/// Why this update cannot be summed, if it cannot. `start` has the float buffers from before the training, by
/// name; one that is not among them must be finite.
std::optional<UpdateFault> find_fault(const Update& update, const UpdateLayout& layout,
                                      const NamedTensors& start = {});

/// Whether a trained buffer has NaN, or an infinity that it did not have before. One that it keeps is sound,
/// as in a running minimum that has seen nothing yet. `before` may be null.
bool has_diverged(std::span<const float> buffer, const Tensor* before);

/// False also for NaN.
bool all_below(std::span<const float> numbers, float limit);

/// Whether it is a normalisation's running variance.
inline bool is_variance(const UpdatePart& part) { return part.name.ends_with("running_var"); }

}  // namespace redpoll
