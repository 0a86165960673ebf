#include "engine/lower/symbols.h"

namespace redpoll::lower {

Status Symbols::bind(const ProgramInput& input, const Shape& shape) {
  std::optional<std::string> objection;
  if (shape.size() != input.spec.shape.size()) objection = "";
  for (size_t axis = 0; !objection && axis < shape.size(); ++axis)
    objection = bind_size(input.spec.shape[axis], shape[axis]);
  if (!objection) return {};
  return invalid(input.role == InputRole::kData ? "input " : "", quote(input.name), " should be ",
                 describe(program_, input.spec), ", but has shape ", shape, *objection);
}

std::optional<std::string> Symbols::bind_size(const Size& size, int64_t given) {
  if (size.is_fixed()) return given == size.constant ? std::nullopt : std::optional<std::string>("");
  if ((given - size.constant) % size.scale != 0) return "";
  const int64_t value = (given - size.constant) / size.scale;
  const Symbol& symbol = program_.symbols[size.symbol];
  std::optional<int64_t>& known = values_[size.symbol];
  if (known && *known != value) return text("; ", symbol.name, " is ", *known, " elsewhere in the batch");
  if (given == 0) return text(", which is empty; ", symbol.name, " must be at least 1");
  if (value < symbol.min) return text("; ", symbol.name, " must be at least ", symbol.min);
  if (value > symbol.max) return text("; ", symbol.name, " must be at most ", symbol.max);
  known = value;
  return std::nullopt;
}

Shape Symbols::shape_of(const TensorSpec& spec) const {
  Shape shape;
  for (const Size& size : spec.shape) {
    const int64_t symbol =
        size.is_fixed() ? 0 : values_[size.symbol].value_or(program_.symbols[size.symbol].example);
    shape.push_back(size.constant + size.scale * symbol);
  }
  return shape;
}

}  // namespace redpoll::lower
