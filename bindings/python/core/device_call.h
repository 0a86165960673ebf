// One call from Python into the device SDK, and the calls that come back from it.
//
// Python only ever gets copies and shared handles, so nothing that it keeps can dangle. The package's
// `Bridge` (device/_bridge.py) turns them into the app's objects.
#pragma once

#include <chrono>
#include <exception>
#include <memory>
#include <string_view>

#include "device/components/components.h"
#include "interpreter.h"

namespace redpoll::python {

/// Keeps its parent alive.
struct SharedSignal {
  std::shared_ptr<sdk::AbortSignal> signal;
};

/// The type `redpoll.device.Aborted`.
nb::handle aborted_type();

/// Make it while holding the GIL. The SDK calls back on the same thread, and finds it with `current`.
class DeviceCall {
 public:
  explicit DeviceCall(nb::handle bridge);
  DeviceCall(const DeviceCall&) = delete;
  DeviceCall& operator=(const DeviceCall&) = delete;
  ~DeviceCall() { innermost() = outer_; }

  static DeviceCall& current();

  nb::handle bridge() const { return bridge_; }
  const sdk::AbortSignal& abort() const { return *stop_; }

  /// Runs `work` with the GIL. An exception is left in the bridge's `fault`, and fails the task; one such as
  /// Ctrl-C's is left in its `interrupt`, and stops the run. `who` is for the error, which names only the
  /// exception's type: it goes to the server, and the exception's text might hold users' data.
  template <class Work>
  Status ask_app(std::string_view who, Work work) {
    return ask(who, false, work);
  }

  /// The same for what the runner itself needs, where any exception stops the run.
  template <class Work>
  Status ask_host(Work work) {
    return ask("host", true, work);
  }

  /// Lets Python's signal handlers run, if they have not lately.
  void look_for_signals();
  /// That, and then the app's conditions.
  bool may_train();

  /// Needs the GIL. Gives the bridge a new Python context, if this is the first that it sees of the task.
  void enter(sdk::Context& context) const;
  /// Needs the GIL. The bridge's present context, for a built-in component.
  sdk::Context context();

  /// The task for which this call is in the app's executor, or null.
  void set_executed_task(sdk::Context* task) { executed_task_ = task; }
  /// That of the call around this one: the app's executor is handing its task to a built-in one.
  sdk::Context* delegating_task() const { return outer_ != nullptr ? outer_->executed_task_ : nullptr; }

 private:
  static DeviceCall*& innermost();

  template <class Work>
  Status ask(std::string_view who, bool is_vital, Work& work) {
    const HeldGil held;
    try {
      work();
      return {};
    } catch (const nb::python_error& error) {
      return keep(error, who, is_vital);
    } catch (const std::exception& error) {
      return invalid("the Python ", who, " could not be called: ", error.what());
    } catch (...) {
      park_thread();
    }
  }

  Error keep(const nb::python_error& error, std::string_view who, bool is_vital);

  nb::handle bridge_;
  std::shared_ptr<sdk::AbortSignal> stop_;
  bool has_conditions_;
  std::chrono::steady_clock::time_point next_look_;
  DeviceCall* outer_;
  sdk::Context* executed_task_ = nullptr;
};

}  // namespace redpoll::python
