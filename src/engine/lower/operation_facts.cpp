#include "engine/lower/operation_facts.h"

#include <algorithm>

#include "engine/lower/operations.h"
#include "engine/lower/table.h"

namespace redpoll::lower {
namespace {

template <class AnyArgument, class Visitor>
void visit_values(AnyArgument& argument, const Visitor& visit) {
  if (auto* value = std::get_if<ValueRef>(&argument.value)) visit(*value);
  if (auto* items = std::get_if<Argument::List>(&argument.value)) {
    for (auto& item : *items) visit_values(item, visit);
  }
}

// Normalisations write their running statistics, though their names have no trailing underscore.
bool updates_statistics(const Operation& operation) {
  const std::string_view name = aten_name(operation);
  const bool is_batch_norm =
      name == "batch_norm" || name == "native_batch_norm" || name == "_native_batch_norm_legit";
  if (!is_batch_norm && name != "instance_norm") return false;
  const bool* flag = argument_as<bool>(operation, is_batch_norm ? "training" : "use_input_stats");
  return flag != nullptr && *flag;
}

}  // namespace

std::string_view aten_name(const Operation& operation) {
  constexpr std::string_view kPrefix = "aten.";
  if (!operation.op.starts_with(kPrefix)) return {};
  const std::string_view name = std::string_view(operation.op).substr(kPrefix.size());
  return name.substr(0, name.find('.'));
}

bool is_in_place(const Operation& operation) {
  const std::string_view name = aten_name(operation);
  // Python's operators keep their own names: `__and__` is functional, and `__iand__` is not.
  return !operation.arguments.empty() &&
         (name.starts_with("__") ? name.starts_with("__i") : name.ends_with('_'));
}

std::optional<size_t> position_of(std::string_view name, std::string_view parameters) {
  for (size_t position = 0;; ++position) {
    const size_t comma = parameters.find(", ");
    if (parameters.substr(0, comma) == name) return position;
    if (comma == std::string_view::npos) return std::nullopt;
    parameters.remove_prefix(comma + 2);
  }
}

const Argument* find_argument(const Operation& operation, std::string_view name,
                              std::string_view parameters) {
  const std::vector<NamedArgument>& arguments = operation.arguments;
  const size_t position = position_of(name, parameters).value_or(arguments.size());
  if (position < arguments.size() && arguments[position].name.empty()) return &arguments[position].argument;
  const auto named = std::ranges::find(arguments, name, &NamedArgument::name);
  return named != arguments.end() ? &named->argument : nullptr;
}

const Argument* find_argument(const Operation& operation, std::string_view name) {
  const Operator* entry = operator_of(operation);
  return find_argument(operation, name, entry != nullptr ? entry->parameters : "");
}

void for_each_operand(Operation& operation, const std::function<void(ValueRef&)>& visit) {
  for (NamedArgument& given : operation.arguments) visit_values(given.argument, visit);
}

std::vector<ValueRef> written_by(const Operation& operation) {
  std::vector<ValueRef> written;
  const auto note = [&](const Argument* argument) {
    if (argument != nullptr) visit_values(*argument, [&](ValueRef value) { written.push_back(value); });
  };
  if (is_in_place(operation) && aten_name(operation) != "detach_") note(&operation.arguments[0].argument);
  note(find_argument(operation, "out"));
  if (updates_statistics(operation)) {
    note(find_argument(operation, "running_mean"));
    note(find_argument(operation, "running_var"));
  }
  return written;
}

Operation unary(std::string_view op, ValueRef operand, ValueRef result) {
  return {.op = std::string(op), .arguments = {{"self", {operand}}}, .results = {result}};
}

}  // namespace redpoll::lower
