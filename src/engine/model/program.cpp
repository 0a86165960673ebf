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

std::string to_text(ValueRef value) { return text("%", value.index); }

std::string to_text(const Argument& argument) {
  return std::visit(Overloaded{
                        [](std::monostate) { return text("None"); },
                        [](bool flag) { return text(flag ? "True" : "False"); },
                        [](const std::string& string) { return quote(string); },
                        [](ValueRef value) { return to_text(value); },
                        [](const Argument::List& items) {
                          std::vector<std::string> parts;

                          for (const Argument& item : items) parts.push_back(to_text(item));
                          return text("[", join(parts), "]");
                        },
                        [](auto number_or_dtype) { return text(number_or_dtype); },
                    },
                    argument.value);
}

std::string to_text(const Operation& operation) {
  std::vector<std::string> results;

  for (const ValueRef result : operation.results) results.push_back(to_text(result));
  std::vector<std::string> arguments;

  for (const auto& [name, argument] : operation.arguments) {
    arguments.push_back(text(printable(name), name.empty() ? "" : "=", to_text(argument)));
  }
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
  Shape shape;
  for (const Size& size : spec.shape) {
    shape.push_back(size.constant +
                    (size.is_fixed() ? 0 : size.scale * program.symbols[size.symbol].example));
  }
  return shape;
}

std::string describe(const Program& program, const TensorSpec& spec) {
  std::vector<std::string> sizes;

  for (const Size& size : spec.shape) sizes.push_back(describe(program, size));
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
    out += text(to_text(input.value), " = ", kInputRoles[static_cast<size_t>(input.role)], " ",
                printable(input.name), ": ", printable(describe(program, input.spec)), "\n");
  }
  for (const Operation& operation : program.operations) out += to_text(operation) + "\n";
  for (const ProgramOutput& output : program.outputs) {
    out += text(kOutputRoles[static_cast<size_t>(output.role)], " ", printable(output.name), ": ",
                printable(describe(program, output.spec)), " = ", to_text(output.value), "\n");
  }
  return out;
}

}  // namespace redpoll
