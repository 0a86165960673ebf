// Type inference for writing an archive.
// An archive states the type of every value, and a program only those of its inputs and outputs. The rest
// are found by lowering the program at a few sizes.
#pragma once

#include <string>
#include <vector>

#include "base/result.h"
#include "engine/model/model.h"

namespace redpoll::exir {

struct Extent {
  int64_t example = 0;
  std::string formula;  // as SymPy reads it, such as "2*s0 + 1"; empty for a fixed size
};

struct ValueType {
  enum class Kind : uint8_t { kTensor, kNumber, kBool };

  Kind kind = Kind::kTensor;
  DType dtype = DType::kFloat32;
  std::vector<Extent> shape;  // of a number: its value
};

struct ValueTypes {
  std::vector<ValueType> values;  // by index
  std::vector<Symbol> symbols;    // those of the formulas
};

/// A symbol with one possible value is a fixed size. A size that is no sum of the symbols gets a symbol of
/// its own.
Result<ValueTypes> infer_types(const Program& program, const Model& model);

}  // namespace redpoll::exir
