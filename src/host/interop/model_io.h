// Models and weights to and from files, in any format that we know.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/files.h"
#include "base/result.h"
#include "device/formats/privacy_stamp.h"
#include "engine/model/model.h"
#include "host/interop/pte_writer/write_pte.h"

namespace redpoll {

/// "builtin:NAME", initialised from `seed`, or a file, whose format is told by its content. Errors name it.
/// "FILE.pte:METHOD" chooses a method of an ExecuTorch program. A detached .redpoll file is joined with
/// its base, as `find_base_near` finds it.
Result<Model> load_model(const std::string& path_or_builtin, uint64_t seed);

/// A model in any format, told by its content.
Result<Model> read_model(ByteView bytes);

enum class SaveFormat : uint8_t { kRedpoll, kSafetensors, kPtd, kPte, kBpte, kExir, kBase };

/// By the path's extension, in either case. Ask before starting long work whose result is to be saved.
Result<SaveFormat> save_format_of(const std::string& path);
inline bool is_executorch_program(SaveFormat format) {
  return format == SaveFormat::kPte || format == SaveFormat::kBpte;
}

/// In the format of the extension: .redpoll, .pte, .bpte, .exir, .safetensors or .ptd for the state dict
/// alone, or .base for the base alone. The file appears whole or not at all. Only .pte, .bpte and .exir take
/// options.
Status save_model(const Model& model, const std::string& path, const PteOptions& options = {},
                  Readers readers = Readers::kUsual);

/// The tensors of a safetensors, .ptd or `torch.save` file, or the state dict of any model file. The path
/// may also be that of an index of shards, or of a folder that transformers or peft saved.
Result<NamedTensors> load_weights(const std::string& path);
/// The same, with the spend in the file's privacy stamp, and a model's description of its data.
Result<StampedWeights> load_stamped_weights(const std::string& path);

}  // namespace redpoll
