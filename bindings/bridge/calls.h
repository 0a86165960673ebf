// The bridge as one function, so that each language needs only one way in.
#pragma once

#include "bridge/bridge.h"

namespace redpoll::bridge {

/// One device or one model, as its first call decides.
struct Handle {
  Device device;
  Model model;
};

struct Call {
  Fields fields;  // with the name of the function as `call`
  std::string_view first;
  std::string_view second;
  redpoll_host host{};  // for `open_device`
  StepListener on_step;
};

struct Reply {
  Fields fields;  // after a failure, its `failure` and `message`
  std::string bytes;
};

Reply perform(Handle& handle, const Call& call);

}  // namespace redpoll::bridge
