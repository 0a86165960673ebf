#include "engine/model/validate_program.h"

#include <unordered_set>

#include "base/utf8.h"

namespace redpoll {
namespace {

Status check_symbol(const Symbol& symbol) {
  RP_TRY(check_utf8(symbol.name, "a symbol's name"));
  if (symbol.min < 0 || symbol.example < symbol.min || symbol.max < symbol.example ||
      symbol.max > kMaxElements) {
    return invalid("symbol ", quote(symbol.name), " has minimum ", symbol.min, ", example ", symbol.example,
                   " and maximum ", symbol.max, ", which should be in that order between 0 and ",
                   kMaxElements);
  }
  return {};
}

Status check_spec(const Program& program, const TensorSpec& spec) {
  for (const Size& size : spec.shape) {
    if (size.is_fixed()) continue;
    if (size.symbol < 0 || size.symbol >= std::ssize(program.symbols)) {
      return invalid("a size uses symbol ", size.symbol, ", but there are ", program.symbols.size());
    }
    // Within these bounds, working out a size cannot overflow.
    if (size.scale < 1 || size.scale > kMaxElements || size.constant < -kMaxElements ||
        size.constant > kMaxElements) {
      return invalid("a size has scale ", size.scale, " and constant ", size.constant,
                     ", which is out of range");
    }
  }
  RP_TRY(checked_element_count(example_shape(program, spec)));
  return {};
}

class Definitions {
 public:
  explicit Definitions(size_t count) : defined_(count) {}

  Status define(ValueRef value) {
    if (!in_range(value)) {
      return invalid("value %", value.index, " is out of range; the program has ", defined_.size(),
                     " values");
    }
    if (defined_[value.index]) return invalid("value %", value.index, " is defined twice");
    defined_[value.index] = true;
    return {};
  }

  Status use(ValueRef value) const {
    if (in_range(value) && defined_[value.index]) return {};
    return invalid("value %", value.index, " is used before it is defined");
  }

 private:
  bool in_range(ValueRef value) const { return value.index >= 0 && value.index < std::ssize(defined_); }

  std::vector<bool> defined_;
};

Status check_argument(const Argument& argument, const Definitions& values, int depth) {
  if (const auto* value = std::get_if<ValueRef>(&argument.value)) return values.use(*value);
  if (const auto* word = std::get_if<std::string>(&argument.value)) return check_utf8(*word, "an argument");
  if (const auto* items = std::get_if<Argument::List>(&argument.value)) {
    if (depth == kMaxListDepth) return invalid("lists nest deeper than the limit of ", kMaxListDepth);
    for (const Argument& item : *items) RP_TRY(check_argument(item, values, depth + 1));
  }
  return {};
}

Status check_operation(const Operation& operation, Definitions& values) {
  if (operation.op.empty()) return invalid("the operator has no name");
  RP_TRY(check_utf8(operation.module, "the module's path"));
  RP_TRY(check_utf8(operation.source, "the source line"));
  std::unordered_set<std::string_view> names;
  for (const auto& [name, argument] : operation.arguments) {
    RP_TRY(check_utf8(name, "an argument's name"));
    if (name.empty() && !names.empty()) return invalid("an unnamed argument follows a named one");
    if (!name.empty() && !names.insert(name).second)
      return invalid("argument ", quote(name), " is given twice");
    RP_TRY(check_argument(argument, values, 0));
  }
  for (const ValueRef result : operation.results) RP_TRY(values.define(result));
  return {};
}

}  // namespace

Status validate_program(const Program& program) {
  for (const Symbol& symbol : program.symbols) RP_TRY(check_symbol(symbol));
  Definitions values(value_count(program));
  for (const ProgramInput& input : program.inputs) {
    RP_TRY(check_utf8(input.name, "an input's name"));
    Status status = check_spec(program, input.spec);
    if (status.ok()) status = values.define(input.value);
    if (!status.ok()) return status.error().within("input ", quote(input.name));
  }
  for (size_t i = 0; i < program.operations.size(); ++i) {
    const Operation& operation = program.operations[i];
    RP_TRY(check_utf8(operation.op, "an operator's name"));
    const Status status = check_operation(operation, values);
    if (!status.ok()) return status.error().within("operation ", i, " ", quote(operation.op));
  }
  if (program.outputs.empty()) return invalid("there is no output");
  for (const ProgramOutput& output : program.outputs) {
    RP_TRY(check_utf8(output.name, "an output's name"));
    Status status = check_spec(program, output.spec);
    if (status.ok()) status = values.use(output.value);
    if (!status.ok()) return status.error().within("output ", quote(output.name));
  }
  return {};
}

}  // namespace redpoll
