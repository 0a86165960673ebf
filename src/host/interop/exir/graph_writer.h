// A program's values and operations as the JSON of an exported graph.
#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/tree.h"
#include "host/interop/exir/value_types.h"

namespace redpoll::exir {

class GraphWriter {
 public:
  explicit GraphWriter(std::vector<ValueType> types) : types_(std::move(types)), names_(types_.size()) {}

  /// Gives the input's name in the graph: an identifier like `preferred` that no other value has.
  std::string add_input(std::string_view preferred, const ValueType& type, bool requires_grad);
  /// From here on, the program's value is the input of this name.
  void bind(ValueRef value, const std::string& name) { names_[value.index] = name; }
  Status add_node(const Operation& operation);
  /// Gives the value's name in the graph.
  std::string add_output(ValueRef value);

  Tree finish() &&;

 private:
  std::string unique_name(std::string_view preferred);
  void declare(const std::string& name, const ValueType& type, bool requires_grad = false);
  Tree reference(ValueRef value) const;
  Result<Tree> list_argument(const Argument::List& items) const;
  Result<Tree> argument(const Argument& given) const;
  Tree declare_results(const Operation& operation, const std::string& node, bool as_list);

  std::vector<ValueType> types_;
  std::vector<std::string> names_;
  std::set<std::string> taken_;
  Tree::List inputs_;
  Tree::List outputs_;
  Tree::List nodes_;
  Tree::Table tensors_;
  Tree::Table numbers_;
  Tree::Table booleans_;
};

/// {"name": NAME}, as the signature refers to a tensor.
Tree named_tensor(const std::string& name);

}  // namespace redpoll::exir
