// What the Kotlin and the JavaScript libraries share: the C interface's device and model behind one function,
// which takes and gives only fields and bytes. bridge.cpp describes each call.
#pragma once

#include "bridge/examples.h"

namespace redpoll::bridge {

/// Called after each step. False stops the training.
using StepListener = bool (*)(int64_t epoch, int64_t step, double loss);

struct Call {
  Fields fields;  // with the name of the function as `call`
  std::string_view first;
  std::string_view second;
  redpoll_host host{};  // for `open_device`
  StepListener on_step = nullptr;
  // For `work` and `train`, in place of packed examples. The browser has none, and so links no code for it.
#ifdef __EMSCRIPTEN__
  static constexpr const redpoll_stream* stream = nullptr;
#else
  const redpoll_stream* stream = nullptr;
#endif
};

struct Reply {
  Fields fields;  // after a failure, only the C interface's status as `failure`, and its `message`
  std::string bytes;
};

/// One device, model or example store, as its first call decides.
struct Handle {
  Owned<redpoll_model> model{nullptr, redpoll_model_free};
  Owned<redpoll_store> store{nullptr, redpoll_store_free};

  redpoll_host host{};
  Owned<redpoll_runner> runner{nullptr, redpoll_runner_free};
  const redpoll_action* action = nullptr;  // the latest
  const Call* work = nullptr;              // the call `work`, while it lasts
};

Reply perform(Handle& handle, const Call& call);

}  // namespace redpoll::bridge
