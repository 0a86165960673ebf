#include "host/interop/pte/listing.h"

#include "device/formats/pte/calls.h"
#include "host/interop/pte/summary.h"

namespace redpoll::pte {
namespace {

// Instructions may share their arguments, so each use is paid for.
constexpr uint64_t kMaxListingGrowth = 64;

class MethodLister {
 public:
  MethodLister(const stored::ExecutionPlan& plan, Allowance& allowance)
      : plan_(plan), allowance_(allowance) {}

  Status add_lines(std::vector<std::string>& lines) {
    const std::string inputs = RP_TRY(values(plan_.inputs()));
    lines.push_back(RP_TRY(keep(text("method ", view_of(plan_.name()), "(", inputs, ")"))));
    int64_t index = 0;
    for (const stored::Instruction* instruction : instructions_of(plan_)) {
      const std::string words = RP_TRY(describe(*instruction));
      lines.push_back(RP_TRY(keep(text("  ", index++, ": ", words))));
    }
    lines.push_back("  return " + RP_TRY(values(plan_.outputs())));
    return {};
  }

 private:
  Result<std::string> keep(std::string words) {
    RP_TRY(allowance_.spend(sizeof(std::string) + words.size()));
    return words;
  }

  Result<std::string> describe(const stored::Instruction& instruction) {
    if (const auto* call = instruction.instr_args_as_KernelCall()) {
      const stored::Operator* kernel = RP_TRY(table_at(plan_.operators(), call->op_index(), "operator"));
      const std::string_view overload = view_of(kernel->overload());
      const std::string arguments = RP_TRY(values(call->args()));
      return text(view_of(kernel->name()), overload.empty() ? "" : ".", overload, "(", arguments, ")");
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
    std::vector<std::string> words;
    for (const Slot slot : numbers_of(slots)) words.push_back(RP_TRY(keep(RP_TRY(value(slot, are_items)))));
    return join(words);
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
    const std::string words = RP_TRY(describe_value(*entry));
    return entry->val_as_Tensor() != nullptr ? text("%", slot, ": ", words) : words;
  }

  const stored::ExecutionPlan& plan_;
  Allowance& allowance_;
};

}  // namespace

Result<std::vector<std::string>> list_instructions(ByteView bytes) {
  const Container file = RP_TRY(Container::open(bytes));
  Allowance allowance(kMaxListingGrowth * file.program_size());
  std::vector<std::string> lines;
  for (const stored::ExecutionPlan* plan : tables_of(file.program().execution_plan())) {
    if (is_constant_method(*plan)) continue;
    RP_TRY(MethodLister(*plan, allowance).add_lines(lines).within("method ", quote(view_of(plan->name()))));
  }
  return lines;
}

}  // namespace redpoll::pte
