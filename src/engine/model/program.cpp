#include "engine/model/program.h"

#include <array>

#include "base/overloaded.h"

namespace redpoll {
namespace {

template <class Entry, class Role>
std::vector<const Entry*> with_role(const std::vector<Entry>& entries, Role role) {
  std::vector<const Entry*> found;
  for (const Entry& entry : entries) {
    if (entry.role == role) found.push_back(&entry);
  }
  return found;
}

std::string describe(const Program& program, const Size& size) {
  if (size.is_fixed()) return text(size.constant);
  std::string out = program.symbols[size.symbol].name;
  if (size.scale != 1) out = text(size.scale, "*", out);
  if (size.constant != 0) out += text(size.constant > 0 ? "+" : "", size.constant);
  return out;
}

// Names come from files, so one that could break a line or steer a terminal is quoted.
std::string printable(const std::string& name) {
  const auto is_control = [](char character) { return static_cast<unsigned char>(character) < 0x20; };
  return std::ranges::any_of(name, is_control) ? quote(name) : name;
}

std::string value_text(ValueRef value) { return text("%", value.index); }

std::string argument_text(const Argument& argument) {
  return std::visit(
      Overloaded{
          [](std::monostate) { return text("None"); },
          [](bool flag) { return text(flag ? "True" : "False"); },
          [](const std::string& string) { return quote(string); },
          [](ValueRef value) { return value_text(value); },
          [](const Argument::List& items) { return text("[", join(map_each(items, argument_text)), "]"); },
          [](auto number_or_dtype) { return text(number_or_dtype); },
      },
      argument.value);
}

std::string to_text(const Operation& operation) {
  const auto results = map_each(operation.results, value_text);
  const auto arguments = map_each(operation.arguments, [](const NamedArgument& given) {
    return text(printable(given.name), given.name.empty() ? "" : "=", argument_text(given.argument));
  });
  return text(join(results), results.empty() ? "" : " = ", printable(operation.op), "(", join(arguments), ")",
              operation.module.empty() ? "" : "  # ", printable(operation.module));
}

}  // namespace

size_t value_count(const Program& program) {
  size_t count = program.inputs.size();
  for (const Operation& operation : program.operations) count += operation.results.size();
  return count;
}

std::vector<const ProgramInput*> inputs_of(const Program& program, InputRole role) {
  return with_role(program.inputs, role);
}

std::vector<const ProgramOutput*> outputs_of(const Program& program, OutputRole role) {
  return with_role(program.outputs, role);
}

Shape example_shape(const Program& program, const TensorSpec& spec) {
  return map_each(spec.shape, [&](const Size& size) {
    return size.constant + (size.is_fixed() ? 0 : size.scale * program.symbols[size.symbol].example);
  });
}

std::string describe(const Program& program, const TensorSpec& spec) {
  const auto sizes = map_each(spec.shape, [&](const Size& size) { return describe(program, size); });
  return text(spec.dtype, "[", join(sizes), "]");
}

std::string to_text(const Program& program) {
  constexpr std::array<std::string_view, 4> kInputRoles = {"data", "target", "state", "prediction"};
  constexpr std::array<std::string_view, 4> kOutputRoles = {"output", "loss", "gradient", "update"};
  std::string out;
  for (const Symbol& symbol : program.symbols) {
    out += text("symbol ", printable(symbol.name), " from ", symbol.min,
                symbol.max < kMaxElements ? text(" to ", symbol.max) : "", ", for example ", symbol.example,
                "\n");
  }
  for (const ProgramInput& input : program.inputs) {
    out += text(value_text(input.value), " = ", kInputRoles[static_cast<size_t>(input.role)], " ",
                printable(input.name), ": ", printable(describe(program, input.spec)), "\n");
  }
  for (const Operation& operation : program.operations) out += to_text(operation) + "\n";
  for (const ProgramOutput& output : program.outputs) {
    out += text(kOutputRoles[static_cast<size_t>(output.role)], " ", printable(output.name), ": ",
                printable(describe(program, output.spec)), " = ", value_text(output.value), "\n");
  }
  return out;
}

}  // namespace redpoll
