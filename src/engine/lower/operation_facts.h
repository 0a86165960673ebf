// What can be told from an operation's name and its arguments, without lowering it.
#pragma once

#include <functional>
#include <optional>
#include <string_view>
#include <vector>

#include "engine/model/program.h"

namespace redpoll::lower {

/// "add_" for "aten.add_.Tensor"; empty for an operator that is not ATen's.
std::string_view aten_name(const Operation& operation);
/// Whether it changes and returns its first argument.
bool is_in_place(const Operation& operation);

/// The position of `name` in `parameters`, which are written as "self, other, alpha".
std::optional<size_t> position_of(std::string_view name, std::string_view parameters);
/// The argument that is given by this name, or unnamed at that parameter's position; else null.
const Argument* find_argument(const Operation& operation, std::string_view name, std::string_view parameters);
/// The same, with the parameters that the table of operators has for it.
const Argument* find_argument(const Operation& operation, std::string_view name);
/// Null unless the argument is there and is a `T`.
template <class T>
const T* argument_as(const Operation& operation, std::string_view name) {
  const Argument* argument = find_argument(operation, name);
  return argument != nullptr ? std::get_if<T>(&argument->value) : nullptr;
}

/// Calls `visit` for each value among the arguments, inside lists too.
void for_each_operand(Operation& operation, const std::function<void(ValueRef&)>& visit);

/// The tensors whose elements it changes.
std::vector<ValueRef> written_by(const Operation& operation);

/// An operation with the one argument `self`.
Operation unary(std::string_view op, ValueRef operand, ValueRef result);

}  // namespace redpoll::lower
