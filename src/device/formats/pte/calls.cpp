#include "device/formats/pte/calls.h"

#include "device/formats/pte/operators.h"

namespace redpoll::pte {
namespace {

constexpr size_t kMaxKernelNameBytes = 100;  // as in ExecuTorch's registry

using Slots = std::vector<int32_t>;

struct Call {
  Slots operands;
  Slots results;
};

bool lies_row_major(const TensorInfo& tensor) {
  std::vector<uint8_t> order = tensor.dim_order;
  std::erase_if(order, [&](uint8_t axis) { return tensor.shape[axis] == 1; });
  return std::ranges::is_sorted(order);
}

class Translator {
 public:
  Translator(Dataflow& flow, Allowance& allowance)
      : flow_(&flow), plan_(&flow.plan()), allowance_(&allowance) {}

  Status translate(const stored::KernelCall& kernel_call) {
    const stored::Operator* kernel = RP_TRY(table_at(plan_->operators(), kernel_call.op_index(), "operator"));
    const std::string_view name = view_of(kernel->name());
    const std::string_view overload = view_of(kernel->overload());
    if (name.size() + overload.size() > kMaxKernelNameBytes) {
      return invalid("damaged: the name of operator ", quote(name), " is longer than ", kMaxKernelNameBytes);
    }
    return translate(translate_kernel(name, overload), RP_TRY(items_of(kernel_call.args())))
        .within(quote(name));
  }

 private:
  template <class T>
  Result<std::vector<T>> items_of(const flatbuffers::Vector<T>* items) {
    RP_TRY(allowance_->spend(length_of(items) * sizeof(NamedArgument)));
    return numbers_of(items);
  }

  Status translate(const Translation& translation, Slots slots) {
    Call call = RP_TRY(split(std::move(slots), translation.convention));
    if (translation.first_dropped != Translation::kNone &&
        std::ssize(call.operands) > translation.first_dropped) {
      call.operands.resize(translation.first_dropped);
    }
    Operation operation{.op = translation.op};
    // Only a backend's own kernels, such as Cortex-M's, are handed memory to work in.
    const bool is_custom = !operation.op.starts_with("aten.") && !operation.op.starts_with("operator.");
    for (const int32_t slot : call.operands) {
      if (is_custom && RP_TRY(is_tensor(slot)) && RP_TRY(flow_->is_scratch(slot))) {
        return unsupported("this kernel takes a scratch tensor, and only its own backend can run it; export ",
                           "without that backend's passes, as to_edge(program).to_executorch()");
      }
      Argument argument = RP_TRY(read_argument(slot));
      const auto* code = std::get_if<int64_t>(&argument.value);
      if (code != nullptr && std::ssize(operation.arguments) == translation.dtype_position) {
        argument = {RP_TRY(dtype_from_code(*code))};
      }
      operation.arguments.push_back({"", std::move(argument)});
    }
    if (translation.dtype_from_out && !call.results.empty()) {
      const DType dtype = RP_TRY(tensor_at(*plan_, call.results.front())).dtype;
      operation.arguments.push_back({"dtype", {dtype}});
    }
    // A buffer is written back by a plain copy, which needs no operation.
    if (RP_TRY(is_plain_copy(operation, call))) {
      return flow_->write(call.results.front(), std::get<ValueRef>(operation.arguments[1].argument.value));
    }
    if (operation.op == "aten.as_strided.default" && !call.operands.empty() &&
        !lies_row_major(RP_TRY(tensor_at(*plan_, call.operands[0])))) {
      return unsupported(
          "strides into a channels-last tensor are not supported; export without channels_last");
    }

    const std::vector<ValueRef> results = flow_->emit(std::move(operation), call.results.size());
    for (size_t i = 0; i < results.size(); ++i) {
      if (RP_TRY(is_tensor(call.results[i]))) {
        RP_TRY(flow_->write(call.results[i], results[i]));
      } else {
        computed_[call.results[i]] = results[i];
      }
    }
    return {};
  }

  Result<bool> is_tensor(int32_t slot) const {
    return RP_TRY(value_at(*plan_, slot))->val_as_Tensor() != nullptr;
  }

  Result<bool> is_plain_copy(const Operation& operation, const Call& call) const {
    if (operation.op != "aten.copy.default" || call.operands.size() < 2 || call.results.size() != 1)
      return false;
    const TensorInfo source = RP_TRY(tensor_at(*plan_, call.operands[1]));
    const TensorInfo target = RP_TRY(tensor_at(*plan_, call.results.front()));
    // Tensors with equal bounds may still broadcast.
    return source.spec() == target.spec() && !source.is_bounded && !target.is_bounded;
  }

  // The return slot tells how many out arguments there are, so no table of schemas is needed.
  Result<Call> split(Slots slots, Convention convention) {
    if (slots.size() < 2) return invalid("damaged: the call has only ", slots.size(), " arguments");
    const int32_t returned = slots.back();
    slots.pop_back();
    if (convention == Convention::kPrimitive) return Call{std::move(slots), {returned}};
    if (convention == Convention::kInPlace) return Call{slots, {slots.front()}};

    const stored::TensorList* list = RP_TRY(value_at(*plan_, returned))->val_as_TensorList();
    if (list == nullptr) {
      // A custom kernel may have no out argument; it is refused later, by name.
      if (slots.back() == returned) slots.pop_back();
      return Call{std::move(slots), {returned}};
    }
    Slots results = RP_TRY(items_of(list->items()));
    if (RP_TRY(value_at(*plan_, slots.back()))->val_as_TensorList() != nullptr) {
      slots.pop_back();
    } else if (results.size() <= slots.size()) {
      results.assign(slots.end() - std::ssize(results), slots.end());
      slots.resize(slots.size() - results.size());
    } else {
      return invalid("damaged: the call has ", results.size(), " results but ", slots.size(), " arguments");
    }
    return Call{std::move(slots), std::move(results)};
  }

  // What a list may hold, so that lists cannot nest or contain themselves.
  Result<Argument> read_item(int64_t slot) {
    const stored::EValue* value = RP_TRY(value_at(*plan_, slot));
    const auto index = static_cast<int32_t>(slot);
    // The stored number is only a placeholder if an earlier call computed this one.
    if (const auto found = computed_.find(index); found != computed_.end()) return Argument{found->second};
    if (value->val_as_Null() != nullptr) return Argument{};
    if (value->val_as_Tensor() != nullptr) return Argument{RP_TRY(flow_->read(index))};
    if (const auto* number = value->val_as_Int()) return Argument{number->int_val()};
    if (const auto* number = value->val_as_Double()) return Argument{number->double_val()};
    if (const auto* flag = value->val_as_Bool()) return Argument{flag->bool_val()};
    return invalid("damaged: value ", slot, " cannot be an item of a list");
  }

  template <class Index>
  Result<Argument> list_of_slots(const flatbuffers::Vector<Index>* items, bool is_optional = false) {
    const std::vector<Index> slots = RP_TRY(items_of(items));
    Argument::List list;
    for (const Index slot : slots) {
      list.emplace_back();
      if (!is_optional || slot != -1) list.back() = RP_TRY(read_item(slot));
    }
    return Argument{std::move(list)};
  }

  template <class Item, class Stored>
  Result<Argument> list_of_literals(const flatbuffers::Vector<Stored>* items) {
    const std::vector<Stored> literals = RP_TRY(items_of(items));
    Argument::List list;
    for (const Stored literal : literals) list.push_back({static_cast<Item>(literal)});
    return Argument{std::move(list)};
  }

  Result<Argument> read_argument(int32_t slot) {
    const stored::EValue* value = RP_TRY(value_at(*plan_, slot));
    if (const auto* list = value->val_as_IntList()) return list_of_slots(list->items());
    if (const auto* list = value->val_as_TensorList()) return list_of_slots(list->items());
    if (const auto* list = value->val_as_OptionalTensorList()) return list_of_slots(list->items(), true);
    if (const auto* list = value->val_as_DoubleList()) return list_of_literals<double>(list->items());
    if (const auto* list = value->val_as_BoolList()) return list_of_literals<bool>(list->items());
    if (const auto* string = value->val_as_String()) {
      RP_TRY(allowance_->spend(length_of(string->string_val())));
      return Argument{std::string(view_of(string->string_val()))};
    }
    return read_item(slot);
  }

  Dataflow* flow_;
  const stored::ExecutionPlan* plan_;
  Allowance* allowance_;
  std::map<int32_t, ValueRef> computed_;  // numbers, by slot
};

}  // namespace

std::vector<const stored::Instruction*> instructions_of(const stored::ExecutionPlan& plan) {
  std::vector<const stored::Instruction*> all;
  for (const stored::Chain* chain : tables_of(plan.chains())) {
    for (const stored::Instruction* instruction : tables_of(chain->instructions()))
      all.push_back(instruction);
  }
  return all;
}

Status check_is_straight_line(const stored::ExecutionPlan& plan) {
  using Kind = stored::InstructionArguments;
  for (const stored::Instruction* instruction : instructions_of(plan)) {
    if (const stored::DelegateCall* call = instruction->instr_args_as_DelegateCall()) {
      const stored::BackendDelegate* delegate =
          RP_TRY(table_at(plan.delegates(), call->delegate_index(), "delegate"));
      return unsupported("part of it is compiled for the backend ", quote(view_of(delegate->id())),
                         ", and only that backend can run it; export without a partitioner, ",
                         "as to_edge(program).to_executorch()");
    }
    if (instruction->instr_args_type() == Kind::JumpFalseCall ||
        instruction->instr_args_type() == Kind::MoveCall) {
      return unsupported("it has control flow (torch.cond, map or scan), which is not supported; ",
                         "use torch.where, or a Python loop of fixed length");
    }
  }
  return {};
}

Status translate_calls(Dataflow& flow, Allowance& allowance) {
  Translator translator(flow, allowance);
  const std::vector<const stored::Instruction*> instructions = instructions_of(flow.plan());
  for (size_t i = 0; i < instructions.size(); ++i) {
    if (instructions[i]->instr_args_as_FreeCall() != nullptr) continue;
    const stored::KernelCall* call = instructions[i]->instr_args_as_KernelCall();
    if (call == nullptr) return invalid("damaged: instruction ", i, " is empty or of an unknown kind");
    RP_TRY(translator.translate(*call).within("instruction ", i));
  }
  return {};
}

}  // namespace redpoll::pte
