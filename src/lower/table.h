// The one table of the operators that we can run.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "lower/call.h"

namespace redpoll::lower {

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
  /// left out. The form that works in place, "aten.relu_.default", follows by itself.
  void define(std::string_view names, std::string_view parameters, const Lowering& lowering);
  void define_view(std::string_view names, std::string_view parameters, const Lowering& lowering);

  const Operator* find(std::string_view name) const;
  const std::map<std::string, Operator, std::less<>>& entries() const { return entries_; }

 private:
  void add(std::string_view names, const Operator& entry);

  std::map<std::string, Operator, std::less<>> entries_;
};

const Table& operator_table();

// One for each file in ops/.
void define_activations(Table& table);
void define_arithmetic(Table& table);
void define_attention(Table& table);
void define_convolutions(Table& table);
void define_creation(Table& table);
void define_einsum(Table& table);
void define_embeddings(Table& table);
void define_indexing(Table& table);
void define_logic(Table& table);
void define_losses(Table& table);
void define_normalizations(Table& table);
void define_padding(Table& table);
void define_patches(Table& table);
void define_pooling(Table& table);
void define_products(Table& table);
void define_random(Table& table);
void define_recurrent(Table& table);
void define_reductions(Table& table);
void define_resampling(Table& table);
void define_sizes(Table& table);
void define_views(Table& table);

}  // namespace redpoll::lower
