// Devices' private layers as one safetensors file. Each tensor is named DEVICE/TENSOR, while the header has
// room for so many names. Past that they are stacked:
//   devices    the ids, as the bytes of a JSON list
//   */TENSOR   that tensor of all those devices, along a new first axis
#pragma once

#include <string>
#include <vector>

#include "device/formats/safetensors.h"

namespace redpoll {

/// `tensors` are named "DEVICE/TENSOR", and the devices follow each other, each with one for each of `names`.
/// A device whose id is not UTF-8 is left out.
Bytes write_private_layers(const NamedTensors& tensors, const std::vector<std::string>& names,
                           uint64_t max_header_bytes = kMaxSafetensorsHeader);

}  // namespace redpoll
