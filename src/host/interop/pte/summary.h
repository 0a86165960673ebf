// What a .pte file holds, as it is stored. This works for a program that we cannot run, too.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/bytes.h"
#include "base/result.h"

namespace redpoll::pte {

class Container;
namespace stored {
struct EValue;
struct ExecutionPlan;
}  // namespace stored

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

/// What each gives, by its name. Those that describe a training method are left out.
using ConstantMethods = std::map<std::string, std::string>;

struct Summary {
  std::vector<MethodSummary> methods;
  ConstantMethods constants;
};

Result<Summary> summarize(ByteView bytes);

Result<std::string> describe_value(const stored::EValue& value);
bool is_constant_method(const stored::ExecutionPlan& plan);
Result<ConstantMethods> constant_methods(const Container& file);

}  // namespace redpoll::pte
