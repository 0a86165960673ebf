#include "device/formats/pte/operators.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace redpoll::pte {
namespace {

struct SpecialCase {
  std::string_view kernel;
  std::string_view op;
  int first_dropped = Translation::kNone;
  int dtype_position = Translation::kNone;
  bool dtype_from_out = false;
  Convention convention = Convention::kOut;
};

constexpr SpecialCase keeping_first(int arguments, std::string_view kernel, std::string_view op) {
  return {.kernel = kernel, .op = op, .first_dropped = arguments};
}

constexpr SpecialCase typed_by_out(int arguments, std::string_view kernel, std::string_view op) {
  return {.kernel = kernel, .op = op, .first_dropped = arguments, .dtype_from_out = true};
}

constexpr SpecialCase dtype_at(int position, std::string_view kernel, std::string_view op) {
  return {.kernel = kernel, .op = op, .dtype_position = position};
}

constexpr SpecialCase primitive(std::string_view kernel, std::string_view op) {
  return {.kernel = kernel, .op = op, .convention = Convention::kPrimitive};
}

// Every portable kernel that the rule in `translate_kernel` would get wrong.
constexpr auto kSpecialCases = std::to_array<SpecialCase>({
    {"aten::add.out", "aten.add.Tensor"},
    {"aten::any.all_out", "aten.any.default"},
    {"aten::any.out", "aten.any.dim"},
    {"aten::div.out", "aten.div.Tensor"},
    {"aten::div.out_mode", "aten.div.Tensor_mode"},
    {"aten::index_copy.out", "aten.index_copy.default"},
    {"aten::lift_fresh_copy.out", "aten.lift_fresh_copy.default"},
    {"aten::max.dim_max", "aten.max.dim"},
    {"aten::max.unary_out", "aten.max.default"},
    {"aten::min.dim_min", "aten.min.dim"},
    {"aten::min.unary_out", "aten.min.default"},
    {"aten::mul.out", "aten.mul.Tensor"},
    {"aten::sub.out", "aten.sub.Tensor"},
    {"aten::topk.values", "aten.topk.default"},
    {"aten::var.out", "aten.var.dim"},

    dtype_at(2, "aten::cumsum.out", "aten.cumsum.default"),
    dtype_at(1, "aten::mean.dtype_out", "aten.mean.default"),
    dtype_at(3, "aten::mean.out", "aten.mean.dim"),
    dtype_at(3, "aten::prod.int_out", "aten.prod.dim_int"),
    dtype_at(1, "aten::prod.out", "aten.prod.default"),
    dtype_at(3, "aten::sum.IntList_out", "aten.sum.dim_IntList"),

    typed_by_out(1, "aten::_to_copy.out", "aten._to_copy.default"),
    typed_by_out(1, "aten::arange.out", "aten.arange.default"),
    typed_by_out(3, "aten::arange.start_out", "aten.arange.start_step"),
    typed_by_out(1, "aten::empty.out", "aten.empty.memory_format"),
    typed_by_out(2, "aten::full.out", "aten.full.default"),
    typed_by_out(2, "aten::full_like.out", "aten.full_like.default"),
    typed_by_out(1, "aten::ones.out", "aten.ones.default"),
    typed_by_out(1, "aten::rand.out", "aten.rand.default"),
    typed_by_out(1, "aten::randn.out", "aten.randn.default"),
    typed_by_out(1, "aten::scalar_tensor.out", "aten.scalar_tensor.default"),
    typed_by_out(1, "aten::zeros.out", "aten.zeros.default"),
    typed_by_out(1, "dim_order_ops::_empty_dim_order.out", "aten.empty.memory_format"),
    typed_by_out(1, "dim_order_ops::_to_dim_order_copy.out", "aten._to_copy.default"),

    keeping_first(1, "aten::clone.out", "aten.clone.default"),
    keeping_first(1, "dim_order_ops::_clone_dim_order.out", "aten.clone.default"),
    keeping_first(1, "et_copy::_d2h_copy.out", "aten.clone.default"),
    keeping_first(1, "et_copy::_h2d_copy.out", "aten.clone.default"),

    primitive("aten::_local_scalar_dense", "aten._local_scalar_dense.default"),
    primitive("aten::sym_numel", "aten.sym_numel.default"),
    primitive("aten::sym_size.int", "aten.sym_size.int"),
    primitive("executorch_prim::et_view.default", "aten.view.default"),
});

bool remove_suffix(std::string_view& name, std::string_view suffix) {
  if (!name.ends_with(suffix)) return false;
  name.remove_suffix(suffix.size());
  return true;
}

}  // namespace

Translation translate_kernel(std::string_view name, std::string_view overload) {
  const std::string kernel = text(name, overload.empty() ? "" : ".", overload);
  if (const auto known = std::ranges::find(std::span(kSpecialCases), kernel, &SpecialCase::kernel);
      known != std::span(kSpecialCases).end()) {
    return {.op = std::string(known->op),
            .convention = known->convention,
            .first_dropped = known->first_dropped,
            .dtype_position = known->dtype_position,
            .dtype_from_out = known->dtype_from_out};
  }

  const size_t colons = name.find("::");
  if (colons == std::string_view::npos) return {kernel};
  const std::string_view space = name.substr(0, colons);
  std::string_view base = name.substr(colons + 2);
  if (space == "executorch_prim") return {text("operator.", base), Convention::kPrimitive};
  if (space != "aten") return {text(space, ".", base, ".", overload.empty() ? "default" : overload)};

  // The rule: "select_copy.int_out" is "select.int", "relu.out" is "relu.default", and "copy_" is
  // "copy.default".
  const bool in_place = !base.ends_with("__") && remove_suffix(base, "_");
  if (!in_place) remove_suffix(base, "_copy");
  remove_suffix(overload, "_out");
  if (overload.empty() || overload == "out" || overload == "grad_input") overload = "default";
  return {text("aten.", base, ".", overload), in_place ? Convention::kInPlace : Convention::kOut};
}

}  // namespace redpoll::pte
