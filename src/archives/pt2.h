// The archives of `torch.export.save`, in the layouts of PyTorch 2.9 and later, 2.8, and up to 2.7.
#pragma once

#include "base/bytes.h"
#include "base/result.h"
#include "program/model.h"

namespace redpoll {

/// Of several programs it takes "model", else "forward", else the first by name, and then records which in
/// `metadata["program"]`.
Result<Model> read_pt2(ByteView file);

}  // namespace redpoll
