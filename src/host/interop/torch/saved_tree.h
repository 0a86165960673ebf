// Nested containers of tensors and plain values from `torch.save`, such as a program's example inputs.
#pragma once

#include "base/tree.h"
#include "host/interop/torch/stored_tensors.h"

namespace redpoll {

struct SavedTree {
  /// None, a number, a bool or text stands for itself. The rest are unions: {"tensor": INDEX},
  /// {"tuple": [...]}, {"list": [...]} and {"dict": [KEY, VALUE, ...]}.
  Tree structure;
  std::vector<Tensor> tensors;
};

/// An empty file gives None.
Result<SavedTree> read_saved_tree(ByteView file, Allowance& allowance);

}  // namespace redpoll
