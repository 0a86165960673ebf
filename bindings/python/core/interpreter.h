// Living inside Python: its text, its exceptions and its lock.
#pragma once

#include <nanobind/nanobind.h>

#include <string>
#include <string_view>
#include <utility>

#include "base/result.h"

namespace redpoll::python {

namespace nb = nanobind;

/// Text from a damaged file need not be UTF-8; such bytes come out as escapes.
nb::str to_str(std::string_view letters);

/// Paths and command-line arguments arrive as bytes, since they need not be text.
inline std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

/// Throws the Python exception that fits the error's kind.
[[noreturn]] void raise_error(const Error& error);

/// The value of a Result (nothing for a Status), or its error as a Python exception.
template <class Outcome>
auto or_raise(Outcome outcome) {
  if (!outcome.ok()) raise_error(outcome.error());
  return std::move(outcome).value();
}

/// Lets other Python threads run for as long as it lives. Unlike nanobind's guard, it does not abort the
/// process when a daemon thread comes back to an interpreter that has shut down.
class ReleasedGil {
 public:
  ReleasedGil() : thread_(PyEval_SaveThread()) {}
  ReleasedGil(const ReleasedGil&) = delete;
  ReleasedGil& operator=(const ReleasedGil&) = delete;
  ~ReleasedGil();

 private:
  PyThreadState* thread_;
};

/// `work` must not touch a Python object.
template <class Work>
auto without_gil(Work work) {
  const ReleasedGil released;
  return work();
}

}  // namespace redpoll::python
