#include "host/interop/exported/recorder.h"

#include "engine/lower/operation_facts.h"
#include "engine/lower/table.h"

namespace redpoll::exported {
namespace {

// The operand whose memory the results may share.
const ValueRef* viewed_by(const Operation& operation) {
  const lower::Operator* entry = lower::operator_table().find(operation.op);
  const bool is_view = lower::is_in_place(operation) || (entry != nullptr && entry->is_view);
  if (!is_view || operation.arguments.empty()) return nullptr;
  return std::get_if<ValueRef>(&operation.arguments[0].argument.value);
}

bool passes_gradient(const Operation& operation) {
  const std::string_view name = lower::aten_name(operation);
  return name != "detach" && name != "detach_" && !name.ends_with("_like") && !name.starts_with("new_");
}

}  // namespace

ValueRef Recorder::new_number() {
  values_.push_back({.owner = {static_cast<int32_t>(values_.size())}});
  return values_.back().owner;
}

ValueRef Recorder::new_tensor(bool is_parameter) {
  const ValueRef value = new_number();
  facts(value) = {
      .owner = value, .is_tensor = true, .is_parameter = is_parameter, .has_gradient = is_parameter};
  return value;
}

Status Recorder::record(Operation operation, bool with_gradient) {
  if (!with_gradient) RP_TRY(detach_operands(operation));
  append(std::move(operation));
  return {};
}

Status Recorder::detach_operands(Operation& operation) {
  for (const ValueRef written : lower::written_by(operation)) {
    const Facts& owner = facts(facts(written).owner);
    // PyTorch would pass its gradient on as if nothing had changed, which no operator of ours does.
    if (owner.has_gradient && !owner.is_parameter) {
      return unsupported("under no_grad it changes in place a tensor that has a gradient; write ",
                         "x + (changed - x).detach() instead");
    }
  }
  lower::for_each_operand(operation, [&](ValueRef& operand) {
    if (!facts(operand).has_gradient && !facts(facts(operand).owner).has_gradient) return;
    const ValueRef detached = new_tensor();
    append(lower::unary("aten.detach.default", operand, detached));
    operand = detached;
  });
  return {};
}

void Recorder::append(Operation operation) {
  bool has_gradient = false;
  if (passes_gradient(operation)) {
    lower::for_each_operand(operation,
                            [&](ValueRef& operand) { has_gradient |= facts(operand).has_gradient; });
  }
  for (const ValueRef written : lower::written_by(operation)) {
    Facts& owner = facts(facts(written).owner);
    owner.is_written = true;
    if (lower::is_in_place(operation)) owner.has_gradient |= has_gradient;
  }
  const ValueRef* viewed = viewed_by(operation);
  for (const ValueRef result : operation.results) {
    if (!facts(result).is_tensor) continue;
    facts(result).has_gradient = has_gradient;
    if (viewed != nullptr) facts(result).owner = facts(*viewed).owner;
  }
  operations_.push_back(std::move(operation));
}

}  // namespace redpoll::exported
