#include "host/interop/pte/summary.h"

#include "device/formats/pte/calls.h"
#include "device/formats/pte/constant_methods.h"
#include "device/formats/pte/training.h"

namespace redpoll::pte {
namespace {

// Methods and instructions may share lists and text, so each use is paid for.
constexpr uint64_t kMaxSummaryGrowth = 64;
constexpr size_t kMaxMethods = 1000;  // since each is looked up by name

// A copy that the allowance pays for.
Result<std::string> keep(Allowance& allowance, std::string_view original) {
  RP_TRY(allowance.spend(sizeof(std::string) + original.size()));
  return std::string(original);
}

// Such as "aten::add.out".
Result<std::string> kernel_name(const stored::ExecutionPlan& plan, int32_t index) {
  const stored::Operator* kernel = RP_TRY(table_at(plan.operators(), index, "operator"));
  const std::string_view overload = view_of(kernel->overload());
  return text(view_of(kernel->name()), overload.empty() ? "" : ".", overload);
}

class Summarizer {
 public:
  explicit Summarizer(const Container& file)
      : file_(&file), allowance_(kMaxSummaryGrowth * file.program_size()) {}

  Result<MethodSummary> method(std::string_view name) {
    const Signature signature = RP_TRY(signature_of(*file_, name));
    const stored::ExecutionPlan& plan = *signature.plan;
    MethodSummary summary{.name = RP_TRY(keep(allowance_, name)), .trains = signature.trains};
    for (const int32_t slot : numbers_of(plan.inputs()))
      summary.inputs.push_back(RP_TRY(describe(plan, slot)));
    for (const int32_t slot : signature.user_outputs) summary.outputs.push_back(RP_TRY(describe(plan, slot)));
    for (const TrainedParameter& parameter : signature.parameters) {
      std::string key = RP_TRY(keep(allowance_, parameter.name));
      summary.parameters.try_emplace(std::move(key), RP_TRY(describe(plan, parameter.value)));
    }
    RP_TRY(allowance_.spend(length_of(plan.non_const_buffer_sizes()) * sizeof(int64_t)));
    summary.arenas = numbers_of(plan.non_const_buffer_sizes());
    if (!summary.arenas.empty()) summary.arenas.erase(summary.arenas.begin());  // arenas count from 1
    RP_TRY(add_external(plan, summary));
    RP_TRY(add_operators(plan, summary));
    for (const stored::BackendDelegate* delegate : tables_of(plan.delegates())) {
      const int64_t bytes = RP_TRY(size_of_blob(delegate->processed()));
      summary.delegates.push_back({RP_TRY(keep(allowance_, view_of(delegate->id()))), bytes});
    }
    return summary;
  }

 private:
  Result<std::string> describe(const stored::ExecutionPlan& plan, int64_t slot) {
    return keep(allowance_, RP_TRY(describe_value(*RP_TRY(value_at(plan, slot)))));
  }

  Status add_external(const stored::ExecutionPlan& plan, MethodSummary& summary) {
    for (uint32_t slot = 0; slot < length_of(plan.values()); ++slot) {
      const stored::Tensor* tensor = RP_TRY(value_at(plan, slot))->val_as_Tensor();
      const stored::ExtraTensorInfo* extra = tensor == nullptr ? nullptr : tensor->extra_tensor_info();
      if (extra == nullptr || extra->location() == stored::TensorLocation::InFile) continue;
      std::string name = RP_TRY(keep(allowance_, view_of(extra->fully_qualified_name())));
      summary.external.try_emplace(std::move(name), RP_TRY(describe(plan, slot)));
    }
    return {};
  }

  Status add_operators(const stored::ExecutionPlan& plan, MethodSummary& summary) {
    std::map<int32_t, int64_t> calls;
    for (const stored::Instruction* instruction : instructions_of(plan)) {
      if (const stored::KernelCall* call = instruction->instr_args_as_KernelCall()) ++calls[call->op_index()];
    }
    for (const auto& [index, count] : calls) {
      const std::string name = RP_TRY(keep(allowance_, RP_TRY(kernel_name(plan, index))));
      summary.operators[name] += count;
    }
    return {};
  }

  Result<int64_t> size_of_blob(const stored::BackendDelegateDataReference* blob) const {
    if (blob == nullptr) return invalid("damaged: a delegate has no data");
    const stored::Program& program = file_->program();
    if (blob->location() == stored::DelegateLocation::Segment) {
      return static_cast<int64_t>(RP_TRY(table_at(program.segments(), blob->index(), "segment"))->size());
    }
    const auto* entry = RP_TRY(table_at(program.backend_delegate_data(), blob->index(), "delegate's data"));
    return static_cast<int64_t>(length_of(entry->data()));
  }

  const Container* file_;
  Allowance allowance_;
};

class MethodLister {
 public:
  MethodLister(const stored::ExecutionPlan& plan, Allowance& allowance)
      : plan_(plan), allowance_(allowance) {}

  Status add_lines(std::vector<std::string>& lines) {
    const std::string inputs = RP_TRY(values(plan_.inputs()));
    lines.push_back(RP_TRY(keep(allowance_, text("method ", view_of(plan_.name()), "(", inputs, ")"))));
    int64_t index = 0;
    for (const stored::Instruction* instruction : instructions_of(plan_)) {
      const std::string line = RP_TRY(describe(*instruction));
      lines.push_back(RP_TRY(keep(allowance_, text("  ", index++, ": ", line))));
    }
    lines.push_back("  return " + RP_TRY(values(plan_.outputs())));
    return {};
  }

 private:
  Result<std::string> describe(const stored::Instruction& instruction) {
    if (const auto* call = instruction.instr_args_as_KernelCall()) {
      const std::string kernel = RP_TRY(kernel_name(plan_, call->op_index()));
      return text(kernel, "(", RP_TRY(values(call->args())), ")");
    }
    if (const auto* call = instruction.instr_args_as_DelegateCall()) {
      const auto* delegate = RP_TRY(table_at(plan_.delegates(), call->delegate_index(), "delegate"));
      const std::string arguments = RP_TRY(values(call->args()));
      return text("delegate ", view_of(delegate->id()), "(", arguments, ")");
    }
    if (const auto* move = instruction.instr_args_as_MoveCall())
      return text("%", move->move_to(), " = %", move->move_from());
    if (const auto* jump = instruction.instr_args_as_JumpFalseCall())
      return text("go to ", jump->destination_instruction(), " unless %", jump->cond_value_index());
    if (const auto* release = instruction.instr_args_as_FreeCall())
      return text("free %", release->value_index());
    return invalid("damaged: an instruction is empty or of an unknown kind");
  }

  // Items are never opened as lists, so none can contain itself.
  template <class Slot>
  Result<std::string> values(const flatbuffers::Vector<Slot>* slots, bool are_items = false) {
    std::vector<std::string> items;
    for (const Slot slot : numbers_of(slots))
      items.push_back(RP_TRY(keep(allowance_, RP_TRY(value(slot, are_items)))));
    return join(items);
  }

  Result<std::string> value(int64_t slot, bool is_item) {
    if (is_item && slot == -1) return std::string("None");
    const stored::EValue* entry = RP_TRY(value_at(plan_, slot));
    const auto list = [&](const auto* table) -> Result<std::string> {
      return "[" + RP_TRY(values(table->items(), true)) + "]";
    };
    if (!is_item) {
      if (const auto* table = entry->val_as_IntList()) return list(table);
      if (const auto* table = entry->val_as_TensorList()) return list(table);
      if (const auto* table = entry->val_as_OptionalTensorList()) return list(table);
    }
    const std::string description = RP_TRY(describe_value(*entry));
    return entry->val_as_Tensor() != nullptr ? text("%", slot, ": ", description) : description;
  }

  const stored::ExecutionPlan& plan_;
  Allowance& allowance_;
};

}  // namespace

Result<Summary> summarize(ByteView bytes) {
  const Container file = RP_TRY(Container::open(bytes));
  Summarizer summarizer(file);
  Summary summary{.constants = RP_TRY(constant_methods(file))};
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    if (is_constant_method(*plan)) continue;
    if (summary.methods.size() == kMaxMethods)
      return invalid("there are more than ", kMaxMethods, " methods");
    const std::string_view name = view_of(plan->name());
    summary.methods.push_back(RP_TRY(summarizer.method(name).within("method ", quote(name))));
  }
  return summary;
}

Result<std::vector<std::string>> list_instructions(ByteView bytes) {
  const Container file = RP_TRY(Container::open(bytes));
  Allowance allowance(kMaxSummaryGrowth * file.program_size());
  std::vector<std::string> lines;
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    if (is_constant_method(*plan)) continue;
    RP_TRY(MethodLister(*plan, allowance).add_lines(lines).within("method ", quote(view_of(plan->name()))));
  }
  return lines;
}

}  // namespace redpoll::pte
