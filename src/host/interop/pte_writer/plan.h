// The tables of one method, which ExecuTorch calls an execution plan.
#pragma once

#include <map>

#include "base/text.h"
#include "pte_generated.h"

namespace redpoll::pte_writer {

namespace stored = pte::stored;
using flatbuffers::FlatBufferBuilder;
using flatbuffers::Offset;

/// A tuple of tensors, in ExecuTorch's compact form of a pytree.
inline std::string tuple_of(size_t count) {
  std::string leaves;
  for (size_t i = 0; i < count; ++i) leaves += "#1";
  return text("T", count, leaves, "(", join(std::vector<std::string>(count, "$"), ","), ")");
}

class Plan {
 public:
  explicit Plan(FlatBufferBuilder& builder) : builder_(builder) {}

  template <class Table>
  int32_t add(Offset<Table> table) {
    values_.push_back(
        stored::CreateEValue(builder_, stored::KernelTypesTraits<Table>::enum_value, table.Union()));
    return static_cast<int32_t>(values_.size() - 1);
  }

  int32_t integer(int64_t number) {
    const auto [entry, is_new] = integers_.try_emplace(number);
    if (is_new) entry->second = add(stored::CreateInt(builder_, number));
    return entry->second;
  }

  int32_t string(const std::string& content) {
    return add(stored::CreateStringDirect(builder_, content.c_str()));
  }

  void call(std::string_view kernel, const std::vector<int32_t>& arguments) {
    const auto [entry, is_new] = kernels_.emplace(kernel, static_cast<int32_t>(operators_.size()));
    if (is_new) {
      const size_t dot = kernel.find('.');
      const std::string overload(dot == std::string_view::npos ? "" : kernel.substr(dot + 1));
      operators_.push_back(stored::CreateOperatorDirect(
          builder_, text("aten::", kernel.substr(0, dot)).c_str(), overload.c_str()));
    }
    const auto table = stored::CreateKernelCallDirect(builder_, entry->second, &arguments);
    instructions_.push_back(
        stored::CreateInstruction(builder_, stored::InstructionArguments::KernelCall, table.Union()));
  }

  Offset<stored::ExecutionPlan> finish(const std::string& name, const std::vector<int32_t>& inputs,
                                       const std::vector<int32_t>& outputs, size_t user_outputs,
                                       const std::vector<int64_t>& arenas) {
    const std::string input_tree =
        inputs.empty() ? "" : text("T2#", inputs.size(), "#0(", tuple_of(inputs.size()), ",D0())");
    const std::string output_tree = user_outputs == 1 ? "$" : tuple_of(user_outputs);
    const auto trees =
        stored::CreateContainerMetadataDirect(builder_, input_tree.c_str(), output_tree.c_str());
    const std::vector<int32_t> none;
    const std::vector<Offset<stored::Chain>> chains = {
        stored::CreateChainDirect(builder_, &none, &none, &instructions_)};
    const std::vector<Offset<stored::BackendDelegate>> delegates;
    return stored::CreateExecutionPlanDirect(builder_, name.c_str(), trees, &values_, &inputs, &outputs,
                                             &chains, &operators_, &delegates, &arenas);
  }

 private:
  FlatBufferBuilder& builder_;
  std::vector<Offset<stored::EValue>> values_;
  std::vector<Offset<stored::Operator>> operators_;
  std::vector<Offset<stored::Instruction>> instructions_;
  std::map<int64_t, int32_t> integers_;
  std::map<std::string_view, int32_t> kernels_;
};

}  // namespace redpoll::pte_writer
