// The record of an exported program: ATen operators over numbered values, with symbolic sizes. Every file
// format loads into it and saves from it.
#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "base/map_each.h"
#include "base/tensor.h"

namespace redpoll {

/// A size that is chosen when the program runs, such as the batch.
struct Symbol {
  std::string name;
  int64_t min = 1;
  int64_t max = kMaxElements;
  int64_t example = 2;  // as seen at export

  bool operator==(const Symbol&) const = default;
};

/// `constant + scale * symbols[symbol]`, or just the constant.
struct Size {
  static constexpr int32_t kNoSymbol = -1;

  int64_t constant = 0;
  int32_t symbol = kNoSymbol;
  int64_t scale = 1;

  bool is_fixed() const { return symbol == kNoSymbol; }
  bool operator==(const Size&) const = default;
};

/// A tensor's element type and symbolic shape. An output size that `Size` cannot express gets a symbol of its
/// own, which no input mentions.
struct TensorSpec {
  DType dtype = DType::kFloat32;
  std::vector<Size> shape;

  bool operator==(const TensorSpec&) const = default;
};

/// Names a value: a tensor, or a number that is computed from sizes. Each is defined once, by an input or an
/// operation, before it is used, and the indices are 0 to `value_count(program) - 1`.
struct ValueRef {
  int32_t index = 0;

  bool operator==(const ValueRef&) const = default;
};

/// An operator's argument. `std::monostate` is Python's None; devices, layouts and memory formats are
/// recorded as None too, since they never change a result.
struct Argument {
  using List = std::vector<Argument>;
  std::variant<std::monostate, bool, int64_t, double, std::string, DType, ValueRef, List> value;

  bool operator==(const Argument&) const = default;
};

/// Without a name, it is the argument at its position in the operator's ATen schema. Unnamed ones come first,
/// and those with defaults may be left out.
struct NamedArgument {
  std::string name;
  Argument argument;

  bool operator==(const NamedArgument&) const = default;
};

struct Operation {
  /// A functional operator with its overload, as PyTorch prints it: "aten.add.Tensor", "aten.relu.default".
  /// Arithmetic on sizes is "operator.mul", "operator.floordiv" and so on, with arguments `a` and `b`.
  std::string op;
  std::vector<NamedArgument> arguments;
  /// One value per result; a returned list gives one per item.
  std::vector<ValueRef> results;
  std::string module;  // the path of the module that ran it, such as "layer1.0.conv"; may be empty
  std::string source;  // the user's line, as "net.py:12: code"; may be empty

  bool operator==(const Operation&) const = default;
};

enum class InputRole : uint8_t {
  kData,
  kTarget,      // labels
  kState,       // the model's tensor of this name
  kPrediction,  // in a loss program: the model's outputs, in order
};

struct ProgramInput {
  InputRole role = InputRole::kData;
  std::string name;
  ValueRef value;
  TensorSpec spec;

  bool operator==(const ProgramInput&) const = default;
};

enum class OutputRole : uint8_t {
  kOutput,
  kLoss,
  kGradient,     // of the parameter of this name, in a program that holds its own backward graph
  kStateUpdate,  // the next value of the buffer of this name
};

struct ProgramOutput {
  OutputRole role = OutputRole::kOutput;
  std::string name;
  ValueRef value;
  TensorSpec spec;

  bool operator==(const ProgramOutput&) const = default;
};

struct Program {
  std::vector<Symbol> symbols;
  std::vector<ProgramInput> inputs;
  std::vector<Operation> operations;
  std::vector<ProgramOutput> outputs;

  bool operator==(const Program&) const = default;
};

size_t value_count(const Program& program);
std::vector<const ProgramInput*> inputs_of(const Program& program, InputRole role);
std::vector<const ProgramOutput*> outputs_of(const Program& program, OutputRole role);

/// The shape with every symbol at its example value.
Shape example_shape(const Program& program, const TensorSpec& spec);
/// As "float32[batch, 3, 32, 32]".
std::string describe(const Program& program, const TensorSpec& spec);

/// A line for each symbol, input, operation and output of a valid program.
std::string to_text(const Program& program);

}  // namespace redpoll
