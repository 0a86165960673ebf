#include "engine/lower/table.h"

#include <algorithm>
#include <array>

namespace redpoll::lower {
namespace {

std::string full_name(std::string_view name) {
  if (name.starts_with("operator.")) return std::string(name);
  return text("aten.", name, name.find('.') == std::string_view::npos ? ".default" : "");
}

std::vector<std::string> full_names(std::string_view names) {
  std::vector<std::string> all;
  for (size_t start = 0; start < names.size();) {
    const size_t end = std::min(names.find(' ', start), names.size());
    all.push_back(full_name(names.substr(start, end - start)));
    start = end + 1;
  }
  return all;
}

// A file of ops/ adds its operators by one of these.
constexpr std::array kTopics = {
    // math/
    define_arithmetic, define_distances, define_einsum, define_logic, define_ordering, define_products,
    define_reductions, define_sizes, define_spectra, define_transcendental,
    // nn/
    define_activations, define_attention, define_convolutions, define_ctc, define_embeddings, define_losses,
    define_normalizations, define_patches, define_pooling, define_quantization, define_recurrent,
    define_resampling,
    // tensor/
    define_creation, define_diagonals, define_dropout, define_indexing, define_joining, define_padding,
    define_random, define_scattering, define_slicing, define_views};

}  // namespace

void Table::define_in_place(std::string_view names, std::string_view parameters,
                            const std::function<Value(const Call&)>& next) {
  define_view(names, parameters, [next](const Call& call) {
    call.assign("self", next(call));
    return call.tensor("self");
  });
}

void Table::define_copies(std::string_view names) {
  constexpr std::string_view kMark = "_copy";
  for (const std::string& name : full_names(names)) {
    const Operator* view = find(std::string(name).erase(name.find(kMark), kMark.size()));
    RP_CHECK(view != nullptr &&
             entries_.emplace(name, Operator{view->parameters, view->lower, false}).second);
  }
}

void Table::define_refusal(std::string_view names, const Lowering& explain) {
  add(refusals_, names, {"", explain, false});
}

void Table::add(Entries& entries, std::string_view names, const Operator& entry) {
  for (const std::string& name : full_names(names)) RP_CHECK(entries.emplace(name, entry).second);
}

const Operator* Table::find(std::string_view name) const {
  for (const Entries* entries : {&entries_, &refusals_}) {
    if (const auto entry = entries->find(name); entry != entries->end()) return &entry->second;
  }
  return nullptr;
}

const Table& operator_table() {
  static const Table kTable = [] {
    Table table;
    for (const auto define : kTopics) define(table);
    return table;
  }();
  return kTable;
}

}  // namespace redpoll::lower
