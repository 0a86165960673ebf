// From elements as other programs store them to Redpoll's: in row-major order, and of one of its types.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "base/result.h"
#include "base/strides.h"

namespace redpoll {

/// The elements of `width` bytes that lie at these strides, in row-major order. The shape has at least one
/// element, and the caller has checked that all lie in `stored`.
inline Bytes gather_elements(const Shape& shape, const Strides& strides, ByteView stored, size_t width) {
  Bytes dense(static_cast<size_t>(element_count(shape)) * width);
  std::byte* next = dense.data();
  LoopNest::over(shape, {strides}, row_major_order(shape.size())).for_each<1>([&](const auto& at) {
    next = std::copy_n(&stored[at[0] * width], width, next);
  });
  return dense;
}

/// From dense elements of `dtype` or, unless `unsigned_width` is 0, from unsigned integers of that many
/// bytes. Those become int64, and must be as many as the shape needs; one beyond int64 is refused.
inline Result<Tensor> tensor_from_elements(DType dtype, size_t unsigned_width, Shape shape,
                                           ByteView elements) {
  if (unsigned_width == 0) return Tensor::from_bytes(dtype, std::move(shape), elements);
  Tensor tensor(DType::kInt64, std::move(shape));
  RP_CHECK(unsigned_width <= sizeof(int64_t) && elements.size() == tensor.size() * unsigned_width);
  const std::byte* next = elements.data();
  for (int64_t& number : tensor.as<int64_t>()) {
    std::memcpy(&number, next, unsigned_width);
    next += unsigned_width;
    if (number < 0)
      return unsupported("it holds ", static_cast<uint64_t>(number), ", which does not fit int64");
  }
  return tensor;
}

}  // namespace redpoll
