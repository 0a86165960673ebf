// What a .pte file holds, as it is stored. This works for a program that we cannot run, too.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll::pte {

struct DelegateSummary {
  std::string backend;
  int64_t bytes = 0;  // of what the backend compiled
};

/// Values are given as text: "float32[2, 3]", "float32[8, 3] at most", or a number.
struct MethodSummary {
  std::string name;
  bool trains = false;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;               // without gradients and parameters
  std::map<std::string, std::string> parameters;  // those that train
  std::map<std::string, std::string> external;    // tensors in a .ptd file
  std::map<std::string, int64_t> operators;       // calls of each kernel
  std::vector<int64_t> arenas;                    // in bytes
  std::vector<DelegateSummary> delegates;
};

struct Summary {
  std::vector<MethodSummary> methods;
  std::map<std::string, std::string> constants;  // what each constant method gives
};

Result<Summary> summarize(ByteView bytes);

/// A line for each method and each of its instructions, as they are stored. It is the graph of a program that
/// we cannot read as a model.
Result<std::vector<std::string>> list_instructions(ByteView bytes);

}  // namespace redpoll::pte
