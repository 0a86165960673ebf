// The executor that trains the task's model, or scores it on held-out data.
#pragma once

#include "device/components/registry.h"

namespace redpoll::sdk {

/// Passes over arguments that it does not know, as FLARE's trainers do.
Result<std::shared_ptr<Component>> make_trainer(const Arguments& arguments);

/// An error of kind `kCancelled` once the signal is triggered or the host's conditions fail.
Status check_may_go_on(const Context& context, const AbortSignal& abort);

}  // namespace redpoll::sdk
