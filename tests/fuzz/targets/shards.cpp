// The index of sharded weights, and the matching of its names to a model's.
#include "engine/model/state_names.h"
#include "fuzz/target.h"
#include "host/interop/torch/weights_folder.h"

namespace redpoll::fuzz {
namespace shards_target {

// A shard holds one tensor, which has the shard's name.
Result<NamedTensors> read_shard(const std::string& name) {
  RP_CHECK(!name.empty() && name.find('/') == std::string::npos);
  return NamedTensors{{name, Tensor()}};
}

Status read(ByteView input) {
  const NamedTensors tensors = RP_TRY(read_shards(input, read_shard));
  std::vector<std::string_view> own = {"base_model.model.fc.lora_A.default.weight", "module.fc.bias"};
  RP_CHECK(RP_TRY(match_state_names(own, tensors)).indices.size() == tensors.size());
  for (const NamedTensor& tensor : tensors) own.push_back(tensor.name);
  RP_CHECK(!unknown_name(own, "fc.weight").message.empty());
  // A model's own names always stand for themselves.
  const NameMatch match = match_state_names(own, tensors).value();
  for (size_t i = 0; i < tensors.size(); ++i)
    RP_CHECK(match.indices[i] && own[match.indices[i].value_or(0)] == tensors[i].name);
  return {};
}

const Registration kTarget({"shards", read, mutate_json});

}  // namespace shards_target
}  // namespace redpoll::fuzz
