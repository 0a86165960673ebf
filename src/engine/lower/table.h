// The one table of the operators that we can run.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "engine/lower/call.h"

namespace redpoll::lower {

/// Builds an operator's results from primitives.
using Lowering = std::function<Results(const Call&)>;

struct Operator {
  std::string_view parameters;
  Lowering lower;
  /// Its results share their elements with its first argument.
  bool is_view = false;
};

class Table {
 public:
  /// `names` are separated by spaces: "relu" stands for "aten.relu.default", and "add.Tensor" for
  /// "aten.add.Tensor". `parameters` are named and ordered as in ATen's schema; unused ones at the end may be
  /// left out. The in-place form, "aten.relu_.default", needs no entry of its own.
  template <class Names, class Parameters, class Formula>
  [[gnu::always_inline]] void define(Names names, Parameters parameters, const Formula& formula) {
    add_formula(names, parameters, plainest(formula), false);
  }

  template <class Names, class Parameters, class Formula>
  [[gnu::always_inline]] void define_view(Names names, Parameters parameters, const Formula& formula) {
    add_formula(names, parameters, plainest(formula), true);
  }

  /// For an operator that exists only in place. `next` gives the new value of `self`.
  void define_in_place(std::string_view names, std::string_view parameters,
                       const std::function<Value(const Call&)>& next);
  /// Each of `names`, such as "select_copy.int", is the view of that name without "_copy", but shares
  /// nothing.
  void define_copies(std::string_view names);
  /// Operators that we know but cannot run. `explain` refuses them with advice; they are not among `entries`.
  void define_refusal(std::string_view names, const Lowering& explain);

  using Entries = std::map<std::string, Operator, std::less<>>;

  const Operator* find(std::string_view name) const;
  const Entries& entries() const { return entries_; }

 private:
  // Most lambdas capture nothing. As plain functions they share the code of `std::function`, which saves
  // much of this layer's size and build time.
  template <class Formula>
  [[gnu::always_inline]] static auto plainest(const Formula& formula) {
    if constexpr (requires { +formula; }) {
      return +formula;
    } else {
      return formula;
    }
  }

  // Out of line, so that an entry costs one call, and no code to make and destroy a `Lowering`. Literals
  // stay pointers until here.
  template <class Names, class Parameters, class Formula>
  [[gnu::noinline]] void add_formula(Names names, Parameters parameters, Formula formula, bool is_view) {
    add(entries_, names, {parameters, std::move(formula), is_view});
  }

  static void add(Entries& entries, std::string_view names, const Operator& entry);

  Entries entries_;
  Entries refusals_;
};

const Table& operator_table();

// One for each file in ops/.
void define_activations(Table& table);
void define_arithmetic(Table& table);
void define_attention(Table& table);
void define_convolutions(Table& table);
void define_creation(Table& table);
void define_ctc(Table& table);
void define_diagonals(Table& table);
void define_distances(Table& table);
void define_dropout(Table& table);
void define_einsum(Table& table);
void define_embeddings(Table& table);
void define_indexing(Table& table);
void define_joining(Table& table);
void define_logic(Table& table);
void define_losses(Table& table);
void define_normalizations(Table& table);
void define_ordering(Table& table);
void define_padding(Table& table);
void define_patches(Table& table);
void define_pooling(Table& table);
void define_products(Table& table);
void define_quantization(Table& table);
void define_random(Table& table);
void define_recurrent(Table& table);
void define_reductions(Table& table);
void define_resampling(Table& table);
void define_scattering(Table& table);
void define_sizes(Table& table);
void define_slicing(Table& table);
void define_spectra(Table& table);
void define_transcendental(Table& table);
void define_views(Table& table);

}  // namespace redpoll::lower
