// Reading a Python array in place, in a fraction of a microsecond.
#pragma once

#include <array>
#include <cstdint>

#include "base/tensor.h"
#include "interpreter.h"

namespace redpoll::python {

struct ManagedTensor;

/// Keeps an array's memory alive. Make and destroy it while holding the GIL; its view is good without.
class BorrowedArray {
 public:
  BorrowedArray() = default;
  BorrowedArray(const BorrowedArray&) = delete;
  BorrowedArray& operator=(const BorrowedArray&) = delete;
  ~BorrowedArray();

  /// Succeeds for a plain array: dense, aligned, in this machine's memory and byte order, and of a type that
  /// we have. The package's Python code makes any other plain. Call it once.
  bool borrow(nb::handle object);

  TensorView view() const { return {dtype_, {shape_.data(), rank_}, data_}; }

 private:
  bool borrow_buffer(nb::handle object);
  bool borrow_tensor(nb::handle object);
  template <class Size>
  bool adopt(std::optional<DType> dtype, const Size* shape, int rank, const void* data);

  Py_buffer buffer_ = {};
  ManagedTensor* tensor_ = nullptr;

  DType dtype_ = DType::kFloat32;
  std::array<int64_t, kMaxRank> shape_ = {};
  size_t rank_ = 0;
  const void* data_ = nullptr;
};

}  // namespace redpoll::python
