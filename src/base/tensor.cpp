#include "base/tensor.h"

#include <new>
#include <utility>

namespace redpoll {

int64_t element_count(ShapeView shape) {
  int64_t count = 1;
  for (const int64_t size : shape) count *= size;
  return count;
}

Result<int64_t> checked_element_count(ShapeView shape) {
  if (shape.size() > kMaxRank) {
    return invalid("a tensor has ", shape.size(), " dimensions; the limit is ", kMaxRank);
  }
  int64_t extent = 1;  // without the empty dimensions, so that no partial product overflows either
  for (const int64_t size : shape) {
    if (size < 0) return invalid("shape ", shape, " has a negative size");
    if (size > kMaxElements / extent) {
      return invalid("shape ", shape, " has more elements than the limit of ", kMaxElements);
    }
    extent *= std::max<int64_t>(size, 1);
  }
  return element_count(shape);
}

size_t allocation_size(int64_t bytes) {
  if (!std::in_range<size_t>(bytes)) throw std::bad_alloc();
  return static_cast<size_t>(bytes);
}

Tensor::Tensor(DType dtype, Shape shape)
    : dtype_(dtype),
      shape_(std::move(shape)),
      bytes_(allocation_size(size() * static_cast<int64_t>(size_of(dtype)))) {}

Tensor::Tensor(TensorView source, DType dtype)
    : Tensor(dtype, Shape(source.shape.begin(), source.shape.end())) {
  convert_elements(source.data, source.dtype, bytes_.data(), dtype, static_cast<size_t>(size()));
}

Result<Tensor> Tensor::from_bytes(DType dtype, Shape shape, std::span<const std::byte> bytes) {
  const uint64_t needed = static_cast<uint64_t>(RP_TRY(checked_element_count(shape))) * size_of(dtype);
  if (bytes.size() != needed) {
    return invalid("a ", dtype, " tensor of shape ", shape, " needs ", needed, " bytes, but has ",
                   bytes.size());
  }
  Tensor tensor(dtype, std::move(shape));
  std::copy(bytes.begin(), bytes.end(), tensor.bytes_.begin());
  if (dtype == DType::kBool) {
    for (std::byte& flag : tensor.bytes_) flag = std::byte{flag != std::byte{0}};
  }
  return tensor;
}

const Tensor* find_tensor(const NamedTensors& tensors, std::string_view name) {
  for (const NamedTensor& entry : tensors) {
    if (entry.name == name) return &entry.tensor;
  }
  return nullptr;
}

}  // namespace redpoll
