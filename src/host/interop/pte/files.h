// A .pte or .bpte file by its path: the method that the path chooses, and the .ptd files beside it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/bytes.h"
#include "base/result.h"
#include "device/formats/bundle/verify_bundle.h"
#include "engine/model/model.h"

namespace redpoll {

constexpr uint64_t kMaxFileBytes = uint64_t{64} << 30U;

struct MethodPath {
  std::string file;
  std::string method;  // empty if none is chosen
};

/// Splits "FILE.pte:METHOD" or "FILE.bpte:METHOD", unless a file has that whole name.
MethodPath split_method(const std::string& path);

/// `bytes` are those of `path.file`, a program or a bundle.
Result<Model> load_pte(ByteView bytes, const MethodPath& path);

/// The file as a bundle, which for a plain .pte has no suites. Nothing if the path names anything else.
Result<std::optional<Bundle>> executorch_file_at(const std::string& path);

/// `verify_bundle` for a .bpte file. Errors name it.
Result<std::vector<CaseResult>> verify_bundle_file(const std::string& path, const Tolerance& tolerance);

}  // namespace redpoll
