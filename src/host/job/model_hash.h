#pragma once

#include <string>

#include "engine/model/model.h"

namespace redpoll {

/// The SHA-256, in hexadecimal, of the model's state dict as a safetensors file.
std::string weights_sha256(const Model& model);

}  // namespace redpoll
