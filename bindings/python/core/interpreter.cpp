#include "interpreter.h"

#include <algorithm>
#include <chrono>
#include <thread>

namespace redpoll::python {
namespace {

PyObject* exception_type(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::kInvalid: return PyExc_ValueError;
    case ErrorKind::kUnsupported: return PyExc_NotImplementedError;
    case ErrorKind::kNotFound: return PyExc_FileNotFoundError;
    case ErrorKind::kIo: return PyExc_OSError;
    case ErrorKind::kCancelled: return PyExc_KeyboardInterrupt;
  }
  return PyExc_RuntimeError;
}

}  // namespace

nb::str to_str(std::string_view characters) {
  PyObject* decoded = PyUnicode_DecodeUTF8(characters.data(), std::ssize(characters), "backslashreplace");
  if (decoded == nullptr) throw nb::python_error();
  return nb::steal<nb::str>(decoded);
}

nb::list to_strs(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& one : texts) list.append(to_str(one));
  return list;
}

std::vector<std::string> to_strings(const std::vector<nb::bytes>& encoded) {
  std::vector<std::string> strings(encoded.size());
  std::ranges::transform(encoded, strings.begin(), to_string);
  return strings;
}

void raise_error(const Error& error) {
  PyErr_SetObject(exception_type(error.kind), to_str(error.message).ptr());
  throw nb::python_error();
}

ReleasedGil::~ReleasedGil() {
  try {
    PyEval_RestoreThread(thread_);
  } catch (...) {
    park_thread();
  }
}

HeldGil::HeldGil() {
  try {
    state_ = PyGILState_Ensure();
  } catch (...) {
    park_thread();
  }
}

void park_thread() {
  while (true) std::this_thread::sleep_for(std::chrono::hours(1));
}

}  // namespace redpoll::python
