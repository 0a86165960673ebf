// ExecuTorch programs.
#pragma once

#include "base/bytes.h"
#include "base/result.h"
#include "program/model.h"

namespace redpoll {

/// A training file gives a model whose training program takes data and targets, and holds the loss and its
/// own gradients; parameters keep the file's names. Any other file gives its `forward` method, with the
/// weights as constants. Sizes are fixed as exported.
Result<Model> read_pte(ByteView bytes);

}  // namespace redpoll
