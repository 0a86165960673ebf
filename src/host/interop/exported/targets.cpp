#include "host/interop/exported/targets.h"

#include "device/formats/pte/operators.h"
#include "engine/lower/table.h"

namespace redpoll::exported {
namespace {

constexpr auto kDialects = std::to_array<std::string_view>(
    {kOperatorPrefix, "executorch.exir.dialects.edge.ops.", "executorch.exir.dialects.backend.ops."});
constexpr std::string_view kPrimitives = "executorch_prim.";
constexpr std::string_view kCopy = "_copy";

struct Renaming {
  std::string_view theirs;
  std::string_view ours;
};

// The order of axes in memory never changes a result.
constexpr auto kRenamings = std::to_array<Renaming>({
    {"torch._sym_sqrt", "operator.sym_sqrt"},
    {"executorch.exir.memory.view", "aten.view_copy.default"},
    {"executorch_prim.et_view.default", "aten.view_copy.default"},
    {"dim_order_ops._to_dim_order_copy.default", "aten._to_copy.default"},
    {"dim_order_ops._clone_dim_order.default", "aten.clone.default"},
    {"dim_order_ops._empty_dim_order.default", "aten.empty.memory_format"},
});

bool is_in_table(std::string_view op) { return lower::operator_table().entries().contains(op); }

}  // namespace

std::string operator_of(std::string_view target) {
  for (const std::string_view dialect : kDialects) {
    if (!target.starts_with(dialect)) continue;
    target.remove_prefix(dialect.size());
    break;
  }
  for (const auto& [theirs, ours] : kRenamings) {
    if (target == theirs) return std::string(ours);
  }
  for (const auto& [ours, atens] : kAtenNumberOperators) {
    if (target == atens) return std::string(ours);
  }
  if (target.starts_with(kPrimitives)) {
    target.remove_prefix(kPrimitives.size());
    return text("operator.", target.substr(0, target.find('.')));
  }
  for (const std::string_view module : {"_operator.", "math.", "builtins.", "torch.sym_"}) {
    if (target.starts_with(module)) return text("operator.", target.substr(target.find('.') + 1));
  }
  return std::string(target);
}

Functional functional_form(std::string_view op) {
  const size_t first = op.find('.');
  const size_t last = op.rfind('.');
  if (first == last) return {std::string(op)};
  const std::string_view name = op.substr(first + 1, last - first - 1);
  const pte::Translation translation =
      pte::translate_kernel(text(op.substr(0, first), "::", name), op.substr(last + 1));
  Functional functional{translation.op, translation.dtype_from_out};
  // That gives a view for its copy, but here a later node may write to the original.
  if (const size_t dot = functional.op.rfind('.'); name.ends_with(kCopy) && dot != std::string::npos) {
    const std::string copy = std::string(functional.op).insert(dot, kCopy);
    if (is_in_table(copy)) functional.op = copy;
  }
  return functional;
}

bool is_known_target(std::string_view target) {
  if (target == kAllocation || target == kCallDelegate) return true;
  if (target.starts_with(kHigherOrderPrefix))
    return target.ends_with(kGradientRegion) || target.ends_with(kAutocastRegion);
  const std::string op = operator_of(target);
  return is_in_table(op) || is_in_table(functional_form(op).op);
}

}  // namespace redpoll::exported
