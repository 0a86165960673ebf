// Arrays as NumPy's and safetensors files lay them out, and examples that are read from them in place.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "device/data/dataset.h"
#include "host/readers/files/input_file.h"

namespace redpoll {

/// A strided view of a file's bytes, which `owner` keeps alive.
struct StoredArray {
  std::string name;  // for messages
  std::shared_ptr<const void> owner;
  const std::byte* data = nullptr;
  DType dtype = DType::kFloat32;  // int64 for unsigned types that are wider than a byte
  size_t width = 0;               // of a stored element, in bytes
  bool is_big_endian = false;
  size_t character_width = 0;  // 1 or 4 if the elements are texts
  Shape shape;
  std::vector<int64_t> strides;  // in bytes

  /// Sets the strides for C's order of elements, or Fortran's.
  void lay_out(bool first_axis_fastest);
  /// The row's only element: a text, or a number as text.
  std::string name_at(int64_t row) const;
};

StoredArray array_of(std::string name, Tensor tensor);

/// Refuses arrays of different lengths.
Result<std::shared_ptr<const Dataset>> dataset_of_arrays(std::string name, std::vector<StoredArray> inputs,
                                                         std::vector<StoredArray> targets);

constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// An array is opened only if it is used, since the others may be large, or of a kind that we do not read.
struct NamedArray {
  std::string name;
  std::function<Result<StoredArray>()> open;
};

/// The array that `content` starts with. Errors start with `name`.
Result<StoredArray> read_npy(const SharedBytes& content, const std::string& name);

/// Members that are not compressed are read in place.
Result<std::vector<NamedArray>> arrays_in_npz(const SharedBytes& content, const std::string& path);
Result<std::vector<NamedArray>> arrays_in_safetensors(const SharedBytes& content, const std::string& path);

}  // namespace redpoll
