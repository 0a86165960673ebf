// Dense, row-major tensors as they cross the boundaries between layers.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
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

/// Owns its elements, and a copy is deep. Or else it shares them, as the weights of a mapped file do: a copy
/// is then cheap, and the first access that could write gives the tensor elements of its own.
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

  /// The elements must never change, and `kSlackBytes` after them must be readable.
  static Tensor sharing(DType dtype, Shape shape, SharedBytes elements);
  /// Shared elements on the heap. They are zeros until `fill` has written them.
  static Tensor make_shared(DType dtype, Shape shape, const std::function<void(std::byte*)>& fill);
  /// Makes its elements shared, if they are not.
  void share();
  bool is_shared() const { return shared_.owner != nullptr; }
  bool is_mapped() const { return shared_.is_mapped; }

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  int64_t size() const { return element_count(shape_); }
  std::span<std::byte> bytes() {
    if (is_shared()) unshare();
    return bytes_;
  }
  ByteView bytes() const { return is_shared() ? shared_.view : bytes_; }
  TensorView view() const { return {dtype_, shape_, bytes().data()}; }

  template <class T>
  std::span<T> as() {
    RP_CHECK(dtype_ == dtype_of<T>());
    const std::span<std::byte> own = bytes();
    return {reinterpret_cast<T*>(own.data()), own.size() / sizeof(T)};
  }
  template <class T>
  std::span<const T> as() const {
    return view().as<T>();
  }

  /// The same type, shape and bits.
  bool operator==(const Tensor& other) const;

 private:
  void unshare();

  DType dtype_ = DType::kFloat32;
  Shape shape_ = {0};
  Bytes bytes_;
  SharedBytes shared_;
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
