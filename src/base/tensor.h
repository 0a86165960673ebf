// Dense, row-major tensors as they cross the boundaries between layers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/dtype.h"
#include "base/result.h"

namespace redpoll {

using Shape = std::vector<int64_t>;
using ShapeView = std::span<const int64_t>;

constexpr size_t kMaxRank = 16;
/// Kernels index one tensor with 32 bits.
constexpr int64_t kMaxElements = (int64_t{1} << 31) - 1;

/// For a shape that is known to be valid.
int64_t element_count(ShapeView shape);
/// For a shape from outside: refuses a negative size, and a rank or count past the limits above.
Result<int64_t> checked_element_count(ShapeView shape);

/// `bytes` as a size_t. Throws std::bad_alloc if it does not fit, as may happen in WebAssembly's 32 bits.
size_t allocation_size(int64_t bytes);

/// Elements and a shape that someone else owns.
struct TensorView {
  DType dtype = DType::kFloat32;
  ShapeView shape;
  const void* data = nullptr;

  int64_t size() const { return element_count(shape); }

  template <class T>
  std::span<const T> as() const {
    RP_CHECK(dtype == dtype_of<T>());
    return {static_cast<const T*>(data), static_cast<size_t>(size())};
  }
};

/// Owns its elements; a copy is deep.
class Tensor {
 public:
  Tensor() = default;
  /// Zeros.
  Tensor(DType dtype, Shape shape);
  /// A copy of `source`, converted to `dtype`.
  Tensor(TensorView source, DType dtype);
  explicit Tensor(TensorView source) : Tensor(source, source.dtype) {}

  template <class T>
  static Tensor of(Shape shape, const std::vector<T>& elements) {
    Tensor tensor(dtype_of<T>(), std::move(shape));
    RP_CHECK(tensor.size() == std::ssize(elements));
    std::copy(elements.begin(), elements.end(), tensor.as<T>().begin());
    return tensor;
  }

  /// From a file's bytes, which must be exactly as many as the shape needs.
  static Result<Tensor> from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return element_count(shape_); }
  std::span<std::byte> bytes() { return bytes_; }
  std::span<const std::byte> bytes() const { return bytes_; }
  TensorView view() const { return {dtype_, shape_, bytes_.data()}; }

  template <class T>
  std::span<T> as() {
    RP_CHECK(dtype_ == dtype_of<T>());
    return {reinterpret_cast<T*>(bytes_.data()), bytes_.size() / sizeof(T)};
  }
  template <class T>
  std::span<const T> as() const {
    return view().as<T>();
  }

  /// The same type, shape and bits.
  bool operator==(const Tensor&) const = default;

 private:
  DType dtype_ = DType::kFloat32;
  Shape shape_ = {0};
  std::vector<std::byte> bytes_;
};

struct NamedTensor {
  std::string name;
  Tensor tensor;

  bool operator==(const NamedTensor&) const = default;
};

/// In a meaningful order: a model's tensors are ordered as in PyTorch's `state_dict()`.
using NamedTensors = std::vector<NamedTensor>;

const Tensor* find_tensor(const NamedTensors& tensors, std::string_view name);

}  // namespace redpoll
