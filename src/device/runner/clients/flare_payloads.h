// Between DXOs and FLARE's two payloads: an ExecuTorch program, or a state dict as nested lists.
#pragma once

#include "device/runner/clients/client.h"

namespace redpoll::sdk {

/// `task_data` is JSON. `own` is the app's model, which only a state dict needs; it may be null.
Result<Dxo> open_flare_payload(std::string_view task_data, const Model* own, LoadedModel& loaded);

/// The `result` of a reply to that task.
void append_flare_result(Bytes& out, const LoadedModel& loaded, const Dxo& given, const Dxo& result);

}  // namespace redpoll::sdk
