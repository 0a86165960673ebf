// NumPy lends its memory through the buffer protocol, and PyTorch through DLPack's table of C functions.
// nanobind's own import calls `__dlpack__`, which takes microseconds and refuses a tensor that requires grad.
#include "borrowed_array.h"

#include <cstring>

#include "numpy_arrays.h"

namespace redpoll::python {

/// DLPack's DLManagedTensorVersioned.
struct ManagedTensor {
  uint32_t major_version;
  uint32_t minor_version;
  void* owner;
  void (*release)(ManagedTensor*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

namespace {

/// The start of DLPack's DLPackExchangeAPI, which nanobind does not declare.
struct ExchangeTable {
  uint32_t major_version;
  uint32_t minor_version;
  const void* older_table;
  const void* allocate;
  int (*lend)(void* object, ManagedTensor** out);
};

const ExchangeTable* exchange_table(nb::handle type) {
  static PyObject* const kAttribute = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  constexpr const char* kCapsuleName = "dlpack_exchange_api";
  const nb::object capsule = nb::getattr(type, kAttribute, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), kCapsuleName) == 0) return nullptr;
  const auto* table = static_cast<const ExchangeTable*>(PyCapsule_GetPointer(capsule.ptr(), kCapsuleName));
  return table->major_version == nb::dlpack::major_version ? table : nullptr;
}

/// PyTorch can negate a tensor by a flag alone, which DLPack drops.
bool is_lazily_negated(nb::handle object) {
  static PyObject* const kMethod = PyUnicode_InternFromString("is_neg");
  const nb::object answer = nb::steal(PyObject_CallMethodObjArgs(object.ptr(), kMethod, nullptr));
  if (!answer) PyErr_Clear();
  return answer.ptr() == Py_True;
}

bool is_dense(const nb::dlpack::dltensor& tensor) {
  if (tensor.strides == nullptr) return true;
  uint64_t expected = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && static_cast<uint64_t>(tensor.strides[axis]) != expected) return false;
    expected *= static_cast<uint64_t>(tensor.shape[axis]);
  }
  return true;
}

/// From a format of the `struct` module, in which a code's size depends on the prefix and the platform.
std::optional<DType> dtype_of_buffer(const Py_buffer& buffer) {
  using Code = nb::dlpack::dtype_code;
  std::string_view format = buffer.format == nullptr ? "B" : buffer.format;
  if (format.size() == 2 && std::strchr("@=<", format[0]) != nullptr) format.remove_prefix(1);
  if (format.size() != 1) return std::nullopt;
  for (const auto& [characters, code] : {std::pair{"fde", Code::Float}, std::pair{"lqihb", Code::Int},
                                         std::pair{"B", Code::UInt}, std::pair{"?", Code::Bool}}) {
    if (std::strchr(characters, format[0]) != nullptr) {
      return from_dlpack({static_cast<uint8_t>(code), static_cast<uint8_t>(8 * buffer.itemsize), 1});
    }
  }
  return std::nullopt;
}

}  // namespace

BorrowedArray::~BorrowedArray() {
  if (buffer_.obj != nullptr) PyBuffer_Release(&buffer_);
  if (tensor_ != nullptr && tensor_->release != nullptr) tensor_->release(tensor_);
}

bool BorrowedArray::borrow(nb::handle object) {
  const bool borrowed =
      PyObject_CheckBuffer(object.ptr()) != 0 ? borrow_buffer(object) : borrow_tensor(object);
  if (!borrowed) PyErr_Clear();
  return borrowed;
}

bool BorrowedArray::borrow_buffer(nb::handle object) {
  if (PyObject_GetBuffer(object.ptr(), &buffer_, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) return false;
  return adopt(dtype_of_buffer(buffer_), buffer_.shape, buffer_.ndim, buffer_.buf);
}

bool BorrowedArray::borrow_tensor(nb::handle object) {
  const ExchangeTable* table = exchange_table(object.type());
  if (table == nullptr || is_lazily_negated(object) || table->lend(object.ptr(), &tensor_) != 0) return false;
  const nb::dlpack::dltensor& tensor = tensor_->tensor;
  // Fake and lazily zero tensors claim to be on the CPU, but have no memory.
  if (tensor.device.device_type != nb::device::cpu::value || tensor.data == nullptr) return false;
  const std::byte* data = static_cast<const std::byte*>(tensor.data) + tensor.byte_offset;
  return is_dense(tensor) && adopt(from_dlpack(tensor.dtype), tensor.shape, tensor.ndim, data);
}

template <class Size>
bool BorrowedArray::adopt(std::optional<DType> dtype, const Size* shape, int rank, const void* data) {
  if (!dtype || reinterpret_cast<uintptr_t>(data) % size_of(*dtype) != 0) return false;
  if (static_cast<size_t>(rank) > kMaxRank) return false;
  dtype_ = *dtype;
  rank_ = static_cast<size_t>(rank);
  std::copy_n(shape, rank, shape_.begin());
  data_ = data;
  return checked_element_count(view().shape).ok();
}

}  // namespace redpoll::python
