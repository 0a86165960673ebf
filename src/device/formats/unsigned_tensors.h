// Unsigned integers that are wider than a byte. Redpoll has no such element types, and reads them as int64.
#pragma once

#include <cstdint>

#include "base/bytes.h"
#include "base/result.h"
#include "base/tensor.h"

namespace redpoll {

/// From dense little-endian elements of `width` bytes, as many as the shape needs. Refuses one beyond int64.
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
