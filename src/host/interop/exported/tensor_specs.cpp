#include "host/interop/exported/tensor_specs.h"

#include <algorithm>
#include <cmath>

#include "host/interop/exported/affine.h"
#include "host/interop/exported/fields.h"

namespace redpoll::exported {
namespace {

// An open end is null, infinite or huge, depending on the release.
Result<int64_t> bound_of(const Tree& range, std::string_view key, int64_t open) {
  if (range.find_non_null(key) == nullptr) return open;
  const double bound = RP_TRY(range.real(key));
  return std::isnan(bound) ? open : static_cast<int64_t>(std::clamp<double>(bound, 0, kMaxElements));
}

}  // namespace

Result<TensorSpecs> TensorSpecs::of(const Tree& program, const Tree& graph) {
  TensorSpecs specs;
  for (const Tree::Entry& one : RP_TRY(graph.table("tensor_values"))) specs.tensors_[one.first] = &one.second;
  for (const Tree::Entry& one : RP_TRY(program.table("range_constraints")))
    specs.ranges_[one.first] = &one.second;
  return specs;
}

Result<TensorSpec> TensorSpecs::spec_of(std::string_view tensor) {
  const auto found = tensors_.find(tensor);
  if (found == tensors_.end()) return invalid("damaged: the graph does not describe ", quote(tensor));
  TensorSpec spec{RP_TRY(dtype_of_tensor(*found->second)), {}};
  const std::span<const Tree> sizes = RP_TRY(found->second->list("sizes"));
  if (sizes.size() > kMaxRank)
    return invalid("it has ", sizes.size(), " dimensions; the limit is ", kMaxRank);
  for (const Tree& size : sizes) spec.shape.push_back(RP_TRY(size_of(size)));
  return spec;
}

Result<Size> TensorSpecs::size_of(const Tree& size) {
  const Tree* symbolic = size.find_non_null("as_expr");
  if (symbolic == nullptr) return Size{RP_TRY(size.integer("as_int"))};
  const std::string_view expression = RP_TRY(symbolic->string("expr_str"));
  const std::optional<Affine> parsed = parse_affine(expression);
  if (parsed && parsed->scale == 0) return Size{parsed->constant};
  const bool is_affine = parsed && parsed->scale > 0;
  const Affine form = is_affine ? *parsed : Affine{.scale = 1, .symbol = expression};

  const auto [entry, is_new] = symbol_index_.emplace(form.symbol, static_cast<int32_t>(symbols_.size()));
  if (is_new) {
    const Tree* hint = symbolic->find_non_null("hint");  // absent where the size depends on the data
    const int64_t seen = hint != nullptr ? RP_TRY(bound_of(*hint, "as_int", 0)) : 0;
    symbols_.push_back(RP_TRY(make_symbol(form.symbol, (seen - form.constant) / form.scale)));
    if (!is_affine) symbols_.back().name = text("size", entry->second);
  }
  return Size{.constant = form.constant, .symbol = entry->second, .scale = form.scale};
}

Result<Symbol> TensorSpecs::make_symbol(std::string_view name, int64_t example) const {
  Symbol symbol{std::string(name)};
  if (const auto range = ranges_.find(name); range != ranges_.end()) {
    // Export assumes that no symbol is 0 or 1, and often records that as a minimum of 2.
    const int64_t min = RP_TRY(bound_of(*range->second, "min_val", 0));
    symbol.min = min <= 2 ? 1 : min;
    symbol.max = std::max(symbol.min, RP_TRY(bound_of(*range->second, "max_val", kMaxElements)));
  }
  symbol.example = std::clamp(example, symbol.min, symbol.max);
  return symbol;
}

}  // namespace redpoll::exported
