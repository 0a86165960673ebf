#include "lower/table.h"

namespace redpoll::lower {
namespace {

std::string full_name(std::string_view name) {
  if (name.starts_with("operator.")) return std::string(name);
  return text("aten.", name, name.find('.') == std::string_view::npos ? ".default" : "");
}

Table build_table() {
  Table table;
  define_activations(table);
  define_arithmetic(table);
  define_attention(table);
  define_convolutions(table);
  define_creation(table);
  define_einsum(table);
  define_embeddings(table);
  define_indexing(table);
  define_logic(table);
  define_losses(table);
  define_normalizations(table);
  define_padding(table);
  define_patches(table);
  define_pooling(table);
  define_products(table);
  define_random(table);
  define_recurrent(table);
  define_reductions(table);
  define_resampling(table);
  define_sizes(table);
  define_views(table);
  return table;
}

}  // namespace

void Table::define(std::string_view names, std::string_view parameters, const Lowering& lowering) {
  add(names, {parameters, lowering, false});
}

void Table::define_view(std::string_view names, std::string_view parameters, const Lowering& lowering) {
  add(names, {parameters, lowering, true});
}

void Table::add(std::string_view names, const Operator& entry) {
  const size_t space = names.find(' ');
  RP_CHECK(entries_.emplace(full_name(names.substr(0, space)), entry).second);
  if (space != std::string_view::npos) add(names.substr(space + 1), entry);
}

const Operator* Table::find(std::string_view name) const {
  const auto entry = entries_.find(name);
  return entry != entries_.end() ? &entry->second : nullptr;
}

const Table& operator_table() {
  static const Table kTable = build_table();
  return kTable;
}

}  // namespace redpoll::lower
