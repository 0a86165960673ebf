#include "engine/model/program.h"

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
  sizes.reserve(spec.shape.size());
  for (const Size& size : spec.shape) sizes.push_back(describe(program, size));
  return text(spec.dtype, "[", join(sizes), "]");
}

}  // namespace redpoll
