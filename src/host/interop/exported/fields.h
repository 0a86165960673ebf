// Small fields of an exported program's JSON: codes, versions and a node's metadata.
#pragma once

#include <string>

#include "base/dtype.h"
#include "base/tree.h"

namespace redpoll::exported {

constexpr int64_t kStridedLayout = 7;

Status check_schema_version(const Tree& program);

/// These are not the codes of a .pte file.
Result<DType> dtype_from_code(int64_t code);
int64_t code_of(DType dtype);
/// From a tensor's description, which must be that of a dense one.
Result<DType> dtype_of_tensor(const Tree& meta);

/// Where a node came from; whatever the file does not say is empty.
struct Origin {
  std::string module;         // "layer1.0.conv"
  std::string source;         // "net.py:12: code"
  std::string_view function;  // the Python function that it was traced or decomposed from, such as "detach"
};

Origin origin_of(const Tree& node);

}  // namespace redpoll::exported
