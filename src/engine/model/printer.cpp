#include "engine/model/printer.h"

#include <array>

#include "base/overloaded.h"

namespace redpoll {
namespace {

// Names come from files, so one that could break a line or steer a terminal is quoted.
std::string printable(const std::string& name) {
  const auto is_control = [](char letter) { return static_cast<unsigned char>(letter) < 0x20; };
  return std::ranges::any_of(name, is_control) ? quote(name) : name;
}

std::string to_text(ValueRef value) { return text("%", value.index); }

std::string to_text(const Argument& argument) {
  return std::visit(Overloaded{
                        [](std::monostate) { return text("None"); },
                        [](bool flag) { return text(flag ? "True" : "False"); },
                        [](const std::string& word) { return quote(word); },
                        [](ValueRef value) { return to_text(value); },
                        [](const Argument::List& items) {
                          std::vector<std::string> parts;
                          parts.reserve(items.size());
                          for (const Argument& item : items) parts.push_back(to_text(item));
                          return text("[", join(parts), "]");
                        },
                        [](auto number_or_dtype) { return text(number_or_dtype); },
                    },
                    argument.value);
}

std::string to_text(const Operation& operation) {
  std::vector<std::string> results;
  results.reserve(operation.results.size());
  for (const ValueRef result : operation.results) results.push_back(to_text(result));
  std::vector<std::string> arguments;
  arguments.reserve(operation.arguments.size());
  for (const auto& [name, argument] : operation.arguments) {
    arguments.push_back(text(printable(name), name.empty() ? "" : "=", to_text(argument)));
  }
  return text(join(results), results.empty() ? "" : " = ", printable(operation.op), "(", join(arguments), ")",
              operation.module.empty() ? "" : "  # ", printable(operation.module));
}

}  // namespace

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
