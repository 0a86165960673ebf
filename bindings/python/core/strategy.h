// A Python strategy as the hooks that C++ calls.
#pragma once

#include "host/coordinator/strategy.h"
#include "interpreter.h"

namespace redpoll::python {

/// Runs `work` with the GIL, on any thread, and makes an error of an exception. `hook` is such as "train".
using PythonGuard = std::function<Status(std::string_view hook, const std::function<void()>& work)>;

/// `hooks` is the package's `Hooks`, which has only those that the user's strategy overrides. Needs the GIL.
Strategy strategy_from(nb::handle hooks, const PythonGuard& guard);

}  // namespace redpoll::python
