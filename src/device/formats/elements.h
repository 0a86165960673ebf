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

/// uint16, uint32 or uint64 as int64, from as many dense elements of `width` bytes as the shape needs.
/// Refuses one beyond int64.
inline Result<Tensor> widen_unsigned(Shape shape, ByteView elements, size_t width) {
  Tensor tensor(DType::kInt64, std::move(shape));
  RP_CHECK(width <= sizeof(int64_t) && elements.size() == tensor.size() * width);
  const std::byte* next = elements.data();
  for (int64_t& number : tensor.as<int64_t>()) {
    std::memcpy(&number, next, width);
    next += width;
    if (number < 0)
      return unsupported("it holds ", static_cast<uint64_t>(number), ", which does not fit int64");
  }
  return tensor;
}

}  // namespace redpoll
