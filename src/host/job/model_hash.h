// The `model_sha256` of summaries, by which two runs show that they have the same result.
#pragma once

#include <string>

#include "engine/model/model.h"

namespace redpoll {

/// The SHA-256, in hexadecimal, of the model's state dict as a safetensors file. A reduced weight counts as
/// the bytes that are stored of it.
std::string weights_sha256(const Model& model);

}  // namespace redpoll
