// Weights as transformers and peft save them: a folder, and perhaps an index of shards in it.
#pragma once

#include <functional>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// Whether the path names an index of shards, or a folder that has a weights file under a usual name.
bool is_weights_folder_or_index(const std::string& path);

/// The path itself; or for a folder, its weights file or index.
Result<std::string> weights_file_at(const std::string& path);

/// Gives the tensors of the shard with this name, which has no folder in it.
using ShardReader = std::function<Result<NamedTensors>(const std::string& name)>;

/// The tensors of every shard that the index names. Each shard is read once.
Result<NamedTensors> read_shards(ByteView index, const ShardReader& read_shard);

}  // namespace redpoll
