// A .pte file by its path: the method that the path chooses, and the .ptd files beside it.
#pragma once

#include <cstdint>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "program/model.h"

namespace redpoll {

constexpr uint64_t kMaxFileBytes = uint64_t{64} << 30U;

struct MethodPath {
  std::string file;
  std::string method;  // empty if none is chosen
};

/// Splits "FILE.pte:METHOD", unless a file has that whole name.
MethodPath split_method(const std::string& path);

/// `bytes` are those of `path.file`. External tensors come from FILE.ptd, or else from the file that
/// ExecuTorch's exporter writes by default.
Result<Model> load_pte(ByteView bytes, const MethodPath& path);

}  // namespace redpoll
