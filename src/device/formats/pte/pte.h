// Reading ExecuTorch's programs (.pte) as models. Their writer is in host/interop/pte_writer.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll {

/// Gives a tensor that a program keeps in a .ptd file, by its name.
using ExternalTensors = std::function<Result<Tensor>(std::string_view name)>;

struct PteReadOptions {
  std::string method;  // if empty: one that trains if there is one, and "forward" before any other
  ExternalTensors external;
};

/// A training method gives a model whose training program takes data and targets, and holds the loss and its
/// own gradients; parameters keep the file's names. Any other method has its weights as constants. What the
/// constant methods give is in the metadata, under "constant." and their names.
Result<Model> read_pte(ByteView bytes, const PteReadOptions& options = {});

/// A model that only predicts, whose inputs and outputs are all the tensors that the method takes and gives:
/// labels, mutated inputs, gradients and parameters too. If the method takes none, it takes one empty tensor.
Result<Model> read_whole_method(ByteView bytes, std::string_view method, const ExternalTensors& external);

}  // namespace redpoll
