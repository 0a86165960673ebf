#pragma once

#include <optional>
#include <vector>

#include "base/result.h"
#include "engine/model/program.h"

namespace redpoll::lower {

/// The values of one program's symbols, as its inputs settle them one after another.
class Symbols {
 public:
  explicit Symbols(const Program& program) : program_(program), values_(program.symbols.size()) {}

  /// Refuses a shape that does not fit the input, or that disagrees with an earlier one.
  Status bind(const ProgramInput& input, const Shape& shape);
  /// Symbols that are still open take their example values.
  Shape shape_of(const TensorSpec& spec) const;

 private:
  /// Why it does not fit, which may be an empty string; nothing if it does.
  std::optional<std::string> bind_size(const Size& size, int64_t given);

  const Program& program_;
  std::vector<std::optional<int64_t>> values_;
};

}  // namespace redpoll::lower
