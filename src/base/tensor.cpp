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

Tensor Tensor::sharing(DType dtype, Shape shape, SharedBytes elements) {
  RP_CHECK(elements.owner != nullptr && elements.view.size() == element_count(shape) * size_of(dtype));
  Tensor tensor;
  tensor.dtype_ = dtype;
  tensor.shape_ = std::move(shape);
  tensor.shared_ = std::move(elements);
  return tensor;
}

Tensor Tensor::make_shared(DType dtype, Shape shape, const std::function<void(std::byte*)>& fill) {
  const size_t size = allocation_size(element_count(shape) * static_cast<int64_t>(size_of(dtype)));
  // It starts on a cache line.
  size_t room = allocation_size(static_cast<int64_t>(size) + 2 * static_cast<int64_t>(kSlackBytes));
  const auto owner = std::make_shared<Bytes>(room);
  void* start = owner->data();
  auto* elements = static_cast<std::byte*>(std::align(kSlackBytes, size, start, room));
  fill(elements);
  return sharing(dtype, std::move(shape), {{elements, size}, owner});
}

void Tensor::share() {
  if (!is_shared())
    *this = make_shared(dtype_, shape_, [&](std::byte* elements) { std::ranges::copy(bytes_, elements); });
}

void Tensor::unshare() {
  bytes_.assign(shared_.view.begin(), shared_.view.end());
  shared_ = {};
}

bool Tensor::operator==(const Tensor& other) const {
  return dtype_ == other.dtype_ && shape_ == other.shape_ &&
         (bytes().data() == other.bytes().data() || as_text(bytes()) == as_text(other.bytes()));
}

const Tensor* find_tensor(const NamedTensors& tensors, std::string_view name) {
  for (const NamedTensor& entry : tensors) {
    if (entry.name == name) return &entry.tensor;
  }
  return nullptr;
}

}  // namespace redpoll
