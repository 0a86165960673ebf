// NumPy's .npy and .npz files, and safetensors, as arrays by name.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "host/readers/arrays/stored_array.h"
#include "host/readers/files/input_file.h"

namespace redpoll {

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// An array is opened only if it is used, since the others may be large, or of a kind that we do not read.
struct NamedArray {
  std::string name;
  std::function<Result<StoredArray>()> open;
};

/// The array that `content` starts with. Errors start with `name`.
Result<StoredArray> read_npy(const SharedContent& content, const std::string& name);

/// Members that are not compressed are read in place.
Result<std::vector<NamedArray>> arrays_in_npz(const SharedContent& content, const std::string& path);
Result<std::vector<NamedArray>> arrays_in_safetensors(const SharedContent& content, const std::string& path);

}  // namespace redpoll
