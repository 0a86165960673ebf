// The types and symbolic shapes of an exported graph's tensors.
#pragma once

#include <map>
#include <string_view>
#include <vector>

#include "base/tree.h"
#include "engine/model/program.h"

namespace redpoll::exported {

/// Refers to the JSON that it was made from.
class TensorSpecs {
 public:
  static Result<TensorSpecs> of(const Tree& program, const Tree& graph);

  /// A size that is not affine in one symbol gets a symbol of its own.
  Result<TensorSpec> spec_of(std::string_view tensor);
  /// Those that the specs so far use.
  const std::vector<Symbol>& symbols() const { return symbols_; }

 private:
  Result<Size> size_of(const Tree& size);
  Result<Symbol> make_symbol(std::string_view name, int64_t example) const;

  std::map<std::string_view, const Tree*> tensors_;
  std::map<std::string_view, const Tree*> ranges_;
  std::map<std::string_view, int32_t> symbol_index_;
  std::vector<Symbol> symbols_;
};

}  // namespace redpoll::exported
