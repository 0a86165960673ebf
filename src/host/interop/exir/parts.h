// An archive's parts: what this folder's files share beyond exir.h.
#pragma once

#include "base/json.h"
#include "host/interop/exir/exir.h"

namespace redpoll::exir {

/// `deserialize`, for parts that came out of a file with this allowance.
Result<Archive> open_parts(Parts parts, const OpsetVersions& expected, const Allowance& allowance);

Error version_refusal(std::string_view version, int64_t major);

/// The text of the archive's graph, which is unchanged if it has these opsets already.
Bytes program_with_opsets(const Archive& archive, const OpsetVersions& opsets);

/// A state dict or the constants; an empty part holds none.
Result<TensorSet> tensors_in(ByteView part, Allowance& allowance);

/// The content of `kModelFile`, without the weights. `program` is the graph that was written from the model.
std::string describe_model(const Model& model, const Tree& program);

inline Bytes json_bytes(const Tree& json) {
  const std::string written = to_python_json(json);
  return {bytes_of(written).begin(), bytes_of(written).end()};
}

}  // namespace redpoll::exir
