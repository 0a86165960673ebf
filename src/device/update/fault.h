// What makes an update unfit to be summed.
#pragma once

#include <initializer_list>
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

/// Whether a trained buffer has NaN, or an infinity that it did not have before. One that it keeps is valid,
/// as in a running minimum that has seen nothing yet. `before` may be null.
bool has_diverged(std::span<const float> buffer, const Tensor* before);

/// Something that must hold of a message, and what is wrong if it does not.
struct Requirement {
  bool holds;
  const char* problem;
};

/// Fails with the first that does not hold.
Status require_all(std::initializer_list<Requirement> requirements);

/// Whether each number's magnitude is below the limit. NaN's is not.
bool all_below(std::span<const float> numbers, float limit);

/// Whether it is a normalisation's running variance.
inline bool is_variance(const UpdatePart& part) { return part.name.ends_with("running_var"); }

}  // namespace redpoll
