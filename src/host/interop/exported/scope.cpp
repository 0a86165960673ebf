#include "host/interop/exported/scope.h"

#include "host/interop/exported/fields.h"

namespace redpoll::exported {
namespace {

// The kind of the items of a list of this kind; empty if it is no list.
std::string_view item_kind(std::string_view kind) {
  if (kind == "as_nested_tensors") return "as_tensors";
  if (kind == "as_int_lists") return "as_ints";
  if (kind == "as_float_lists") return "as_floats";
  return kind.ends_with('s') ? kind.substr(0, kind.size() - 1) : std::string_view();
}

}  // namespace

Result<std::vector<Declared>> declared_by(std::span<const Tree> arguments) {
  std::vector<Declared> declared;
  for (const Tree& argument : arguments) {
    const auto& [kind, content] = *RP_TRY(argument.choice());
    if (kind == "as_tensor") {
      declared.push_back({.name = RP_TRY(content.string("name")), .is_tensor = true});
    } else if (kind == "as_tensors") {
      for (const Tree& item : RP_TRY(content.list()))
        declared.push_back({.name = RP_TRY(item.string("name")), .is_tensor = true});
    } else {
      declared.push_back({content.optional_string("as_name")});
    }
  }
  return declared;
}

Status Scope::define(std::string_view name, const Argument& argument) {
  if (name.empty()) return {};
  if (std::holds_alternative<Argument::List>(argument.value) ||
      std::holds_alternative<std::string>(argument.value)) {
    return invalid("damaged: ", quote(name), " should be a tensor or a number");
  }
  if (!values_.emplace(name, argument).second) return invalid("damaged: ", quote(name), " is defined twice");
  return {};
}

Result<Argument> Scope::named(std::string_view name) const {
  const auto found = values_.find(name);
  if (found == values_.end()) return invalid("damaged: ", quote(name), " is used before it is defined");
  return found->second;
}

Result<Argument> Scope::read(const Tree& argument) const {
  const Tree::Entry& choice = *RP_TRY(argument.choice());
  return read_as(choice.first, choice.second);
}

Result<Argument> Scope::read_as(std::string_view kind, const Tree& content) const {
  if (kind == "as_tensor") return named(RP_TRY(content.string("name")));
  if (kind == "as_name") return named(RP_TRY(content.string()));
  if (kind == "as_int") return Argument{RP_TRY(content.integer())};
  if (kind == "as_float") return Argument{RP_TRY(content.real())};
  if (kind == "as_bool") return Argument{RP_TRY(content.flag())};
  if (kind == "as_string") return Argument{std::string(RP_TRY(content.string()))};
  if (kind == "as_scalar_type") return Argument{RP_TRY(dtype_from_code(RP_TRY(content.integer())))};
  if (kind == "as_none" || kind == "as_device" || kind == "as_layout" || kind == "as_memory_format") {
    return Argument();
  }
  if (kind == "as_sym_int" || kind == "as_sym_bool" || kind == "as_sym_float" ||
      kind == "as_optional_tensor") {
    return read(content);
  }
  if (kind == "as_custom_obj") {
    return unsupported("custom object ", quote(content.optional_string("class_fqn")), " is not supported");
  }
  const std::string_view each = item_kind(kind);
  if (each.empty()) return unsupported("an argument of kind ", quote(kind), " is not supported");
  Argument::List items;
  for (const Tree& item : RP_TRY(content.list())) items.push_back(RP_TRY(read_as(each, item)));
  return Argument{std::move(items)};
}

}  // namespace redpoll::exported
