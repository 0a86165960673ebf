// Models and weights to and from files, in any format that we know.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "program/model.h"

namespace redpoll {

/// "builtin:NAME", initialised from `seed`, or a file, whose format is told by its content. Errors name it.
Result<Model> load_model(const std::string& path_or_builtin, uint64_t seed);

/// A model in any format, told by its content.
Result<Model> read_model(ByteView bytes);

/// In the format of the extension: .redpoll, or .safetensors for the state dict alone. The file appears whole
/// or not at all.
Status save_model(const Model& model, const std::string& path);

/// Whether `save_model` knows this extension; ask before starting long work.
Status check_model_extension(const std::string& path);

/// The tensors of a safetensors or `torch.save` file, or the state dict of any model file.
Result<NamedTensors> load_weights(const std::string& path);

}  // namespace redpoll
