#include "numpy_arrays.h"

#include <nanobind/stl/string.h>

#include <array>
#include <memory>

#include "borrowed_array.h"

namespace redpoll::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::array<std::pair<DType, Code>, 10> kCodes = {{
    {DType::kFloat32, Code::Float},
    {DType::kInt64, Code::Int},
    {DType::kFloat64, Code::Float},
    {DType::kFloat16, Code::Float},
    {DType::kBFloat16, Code::Bfloat},
    {DType::kInt32, Code::Int},
    {DType::kInt16, Code::Int},
    {DType::kInt8, Code::Int},
    {DType::kUInt8, Code::UInt},
    {DType::kBool, Code::Bool},
}};

nb::dlpack::dtype to_dlpack(DType dtype) {
  const auto* entry = std::ranges::find(kCodes, dtype, &std::pair<DType, Code>::first);
  RP_CHECK(entry != kCodes.end());
  return {static_cast<uint8_t>(entry->second), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

}  // namespace

std::optional<DType> from_dlpack(nb::dlpack::dtype dtype) {
  for (const auto& entry : kCodes) {
    if (to_dlpack(entry.first) == dtype) return entry.first;
  }
  return std::nullopt;
}

nb::object to_numpy(Tensor tensor) {
  if (tensor.dtype() == DType::kBFloat16) tensor = Tensor(tensor.view(), DType::kFloat32);
  auto unowned = std::make_unique<Tensor>(std::move(tensor));
  const nb::capsule owner(unowned.get(), [](void* kept) noexcept { delete static_cast<Tensor*>(kept); });
  Tensor& owned = *unowned.release();
  const std::vector<size_t> shape(owned.shape().begin(), owned.shape().end());
  return nb::ndarray<nb::numpy>(owned.bytes().data(), shape.size(), shape.data(), owner, nullptr,
                                to_dlpack(owned.dtype()))
      .cast();
}

nb::list to_numpy(std::vector<Tensor> tensors) {
  nb::list arrays;
  for (Tensor& tensor : tensors) arrays.append(to_numpy(std::move(tensor)));
  return arrays;
}

nb::dict to_numpy(NamedTensors tensors) {
  nb::dict arrays;
  for (NamedTensor& named : tensors) arrays[to_str(named.name)] = to_numpy(std::move(named.tensor));
  return arrays;
}

NamedTensors to_tensors(const nb::dict& arrays) {
  NamedTensors tensors;
  for (const auto [key, value] : arrays) {
    auto name = nb::cast<std::string>(key);
    BorrowedArray array;
    if (!array.borrow(value)) raise_error(invalid("state dict: ", quote(name), " is not a plain array"));
    tensors.push_back({std::move(name), Tensor(array.view())});
  }
  return tensors;
}

}  // namespace redpoll::python
