// Whole tensors to and from NumPy.
#pragma once

#include <nanobind/ndarray.h>

#include <optional>

#include "base/tensor.h"
#include "interpreter.h"

namespace redpoll::python {

std::optional<DType> from_dlpack(nb::dlpack::dtype dtype);

/// The array takes over the tensor's memory. NumPy has no bfloat16, so that becomes float32.
nb::object to_numpy(Tensor tensor);
nb::list to_numpy(std::vector<Tensor> tensors);
nb::dict to_numpy(NamedTensors tensors);

/// Copies of plain arrays; see `BorrowedArray::borrow`.
NamedTensors to_tensors(const nb::dict& arrays);

}  // namespace redpoll::python
