// An operation as a call of an ATen operator. An archive names each argument, which a Program does not.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "engine/model/program.h"

namespace redpoll::exir {

struct Call {
  std::string target;
  std::vector<NamedArgument> arguments;  // each with its name; without device, layout and memory format
  bool returns_list = false;
};

/// Of an operation that can be lowered.
Result<Call> call_of(const Operation& operation);

}  // namespace redpoll::exir
