// Living inside Python: its text, its exceptions and its lock.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll::python {

namespace nb = nanobind;

/// How often long work looks for Ctrl-C. Taking the GIL can mean a wait of 5 ms while another thread has it.
constexpr std::chrono::milliseconds kSignalInterval{50};

/// Text from a damaged file need not be UTF-8; such bytes come out as escapes.
nb::str to_str(std::string_view characters);
nb::list to_strs(const std::vector<std::string>& texts);

/// Paths and command-line arguments arrive as bytes, since they need not be text.
inline std::string to_string(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }
std::vector<std::string> to_strings(const std::vector<nb::bytes>& encoded);

/// Good for as long as the object lives, also without the GIL.
inline ByteView view_of(const nb::bytes& bytes) { return bytes_of({bytes.c_str(), bytes.size()}); }
inline nb::bytes to_bytes(ByteView bytes) { return nb::bytes(bytes.data(), bytes.size()); }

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

/// The opposite, whether or not this thread has the GIL already.
class HeldGil {
 public:
  HeldGil();
  HeldGil(const HeldGil&) = delete;
  HeldGil& operator=(const HeldGil&) = delete;
  ~HeldGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = PyGILState_UNLOCKED;
};

/// Before 3.14, Python ends a daemon thread that outlives it with pthread_exit, whose unwinding would release
/// objects without the lock. Later versions park the thread until the process exits, and so do we.
[[noreturn]] void park_thread();

/// For what holds Python objects, and may lose its last owner while the GIL is released.
template <class T, class... Parts>
std::shared_ptr<T> share_with_gil(Parts&&... parts) {
  return std::shared_ptr<T>(new T(std::forward<Parts>(parts)...), [](T* shared) {
    const HeldGil held;
    delete shared;
  });
}

/// `work` must not touch a Python object.
template <class Work>
auto without_gil(const Work& work) {
  const ReleasedGil released;
  return work();
}

}  // namespace redpoll::python
