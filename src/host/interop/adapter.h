// What training has changed, without the frozen weights: as plain tensors, or as a peft adapter.
#pragma once

#include <string>

#include "engine/model/model.h"

namespace redpoll {

/// The metadata key under which export describes a peft model, in JSON. It has `config`, which is peft's, and
/// `tensors`, from each name in the adapter's file to the model's; or else `refusal`, which says why not.
constexpr const char* kAdapterKey = "peft.adapter";

/// The trainable parameters and the buffers that a training step writes, each under its first name. It does
/// not read the base.
NamedTensors trained_tensors(const Model& model);

/// Writes them as safetensors, with the model's privacy stamp.
Result<Bytes> write_trained_tensors(const Model& model);
Status save_trained_tensors(const Model& model, const std::string& path);

/// `load_state_dict`, which here also takes exactly the names that `trained_tensors` gives.
Status load_whole_or_trained(Model& model, const NamedTensors& tensors);

/// Writes adapter_config.json and adapter_model.safetensors, with the model's privacy stamp, into the folder,
/// which is made if need be. Refuses a model without LoRA, and one that trains a tensor outside the adapter.
/// It reads the base only for a part of the adapter that is itself frozen.
Status save_adapter(const Model& model, const std::string& folder);

/// The same in two steps, for a server that sends the files.
struct AdapterFiles {
  Bytes weights;
  Bytes config;
};
Result<AdapterFiles> write_adapter(const Model& model);
Status save_adapter_files(const AdapterFiles& files, const std::string& folder);

}  // namespace redpoll
